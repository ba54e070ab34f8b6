package relay

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
)

const (
	// closingTimeout is how long the broker's connection outlives the app's, for
	// the copies that are on their way and the acks that follow them.
	closingTimeout = detachTimeout + 5*time.Second
	// shutdownTimeout takes its place when the sidecar is stopping.
	shutdownTimeout = 3 * time.Second
)

// closeState is how far a session is from its end. The app's side ends first; then
// each channel finishes, and then connection.close goes to the broker.
type closeState struct {
	opened        bool   // the app has logged in, and asked for its vhost
	closing       bool   // no more is taken from the app's channels
	closeFrame    []byte // connection.close, until it is sent
	appGone       bool   // nothing more is sent to the app
	closed        bool   // one side has said connection.close
	brokerGone    bool   // the broker's connection has ended
	closeAnswered bool   // the broker has said connection.close-ok
	closeTimer    sessionTimer
	cause         error // why the relay ended the connection, if it did
}

func (s *session) connectionFromApp(f wire.Frame) {
	switch method, d := f.Method(); method {
	case wire.ConnectionStartOk:
		client := d.LongString()
		s.pika, s.hearsCancels = isPika(client), hearsCancels(client)
		if usesCertificate(string(d.ShortString())) {
			s.refuse(wire.Close{Code: amqp.AccessRefused, Cause: method, Text: "ACCESS_REFUSED - antidote: " +
				"EXTERNAL would log in with the sidecar's certificate; give the app a password or a token"})
			return
		}
	case wire.ConnectionTuneOk:
		if !s.opened {
			s.checks.channelMax = cmp.Or(d.Short(), math.MaxUint16)
			s.frameMax = min(max(int(cmp.Or(d.Long(), wire.MaxFrame)), wire.MinFrameMax), wire.MaxFrame)
			s.broker.heartbeat.Store(int64(time.Duration(d.Short()) * time.Second))
		}
	case wire.ConnectionOpen:
		if !s.opened {
			s.open(string(d.ShortString()))
		}
	case wire.ConnectionClose:
		s.beginClose(bytes.Clone(f))
		return
	}
	s.toBroker.Add(f)
}

func (s *session) open(vhost string) {
	s.opened = true
	context.AfterFunc(s.lifetime, s.host.Connected())
	_ = s.app.SetReadDeadline(time.Time{})
	switch {
	case vhost != s.upstream.Vhost:
		s.otherVhost = newOtherVhost(s, vhost)
	case s.host.Observing():
		s.observed = map[uint16]*observedChannel{}
	default:
		s.guarding = true
	}
}

func (s *session) connectionFromBroker(f wire.Frame) {
	s.toApp.Add(f)
	switch method, d := f.Method(); method {
	case wire.ConnectionClose:
		s.noteChannelLimit(d.Close())
		s.closed = true
		s.killChannels()
		if s.appGone {
			s.disconnect()
		}
	case wire.ConnectionCloseOk:
		// The app hangs up first, as on the broker. amqp091-go takes an earlier end of the socket
		// for an error, and Watermill's Close then never returns.
		if s.closeAnswered = true; s.appGone {
			s.disconnect()
		} else {
			s.closeTimer.set(s, shutdownTimeout, s.disconnect)
		}
	}
}

// beginClose starts the end of the connection.
func (s *session) beginClose(closeFrame []byte) {
	if s.closing {
		return
	}
	s.closing, s.closeFrame = true, closeFrame
	for _, c := range s.channels {
		c.schedule()
	}
}

// closeIfReady sends the broker connection.close once every channel is dead.
func (s *session) closeIfReady() {
	if s.closeFrame == nil {
		return
	}
	for _, c := range s.channels {
		if !c.dead.Load() {
			return
		}
	}
	s.toBroker.Add(s.closeFrame)
	s.closeFrame, s.closed = nil, true
}

// dropApp ends the app's side. The broker's side is closed by the protocol, as
// the broker may ignore the last acks before a socket that just ends.
func (s *session) dropApp(cause error) {
	if s.appGone {
		return
	}
	s.appGone, s.cause = true, cause
	s.toApp.Close()
	if !s.opened || s.closeAnswered || s.closed && !s.closing {
		s.disconnect()
		return
	}
	s.beginClose(wire.Close{Code: 200, Text: "antidote: the app's connection has ended"}.Append(nil, 0))
	s.closeTimer.set(s, closingTimeout, s.disconnect)
}

// refuse ends the connection over something that the app sent, and tells it why.
func (s *session) refuse(why wire.Close) {
	s.toApp.Add(why.Append(nil, 0))
	s.dropApp(errors.New(why.Text))
}

func (s *session) refuseMalformed(method wire.Method, err error) {
	s.refuse(wire.Close{Code: amqp.FrameError, Text: "FRAME_ERROR - antidote: " + err.Error(), Cause: method})
}

// appFailed takes the error that ended the reading of the app.
func (s *session) appFailed(err error) {
	switch {
	case errors.Is(err, wire.ErrSyntax):
		s.refuseMalformed(0, err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		s.refuseMalformed(0, errors.New("the app's connection ended in the middle of a frame"))
	case errors.Is(err, os.ErrDeadlineExceeded) && !s.opened:
		s.dropApp(errSlowLogin)
	default:
		s.dropApp(nil)
	}
}

// shutDown ends the connection because the sidecar is stopping.
func (s *session) shutDown() {
	s.toApp.Add(wire.Close{Code: amqp.ConnectionForced, Text: "CONNECTION_FORCED - antidote is stopping"}.Append(nil, 0))
	s.dropApp(nil)
	s.closeTimer.set(s, shutdownTimeout, func() {
		s.disconnect()
		_ = s.app.Close()
	})
}

// brokerFailed ends the connection over something that the broker sent.
func (s *session) brokerFailed(err error) {
	s.dropApp(fmt.Errorf("from the broker: %w", err))
	s.disconnect()
}

// brokerEnded takes the error that ended the reading of the broker. The app then
// sees its socket close, as it would have.
func (s *session) brokerEnded(err error) {
	if s.closed || s.brokerGone {
		s.dropApp(nil)
	} else {
		s.dropApp(fmt.Errorf("the broker's connection broke: %w", err))
	}
	s.disconnect()
}

// disconnect ends the broker's connection at once.
func (s *session) disconnect() {
	s.brokerGone = true
	s.killChannels()
	s.toBroker.Close()
	// The writer closes it, as closing a TLS connection can wait for the network.
	s.broker.stopReading()
	_ = s.broker.SetWriteDeadline(time.Now().Add(lingerTimeout))
}

func (s *session) killChannels() {
	for _, c := range s.channels {
		c.die()
	}
	for _, c := range s.observed {
		c.close()
	}
	clear(s.observed)
}
