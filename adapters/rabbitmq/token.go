package rabbitmq

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/wait"
)

// The broker checks a password once, at the login, but an OAuth 2 token at every use of a queue or an exchange.
// So each connection is given every new token, and a plain password is left alone.

const (
	tokenPoll = time.Second
	// tokenRetrial is how often a token that could not log in is tried again.
	tokenRetrial = 10 * time.Second
)

// token is a JWT from broker.password_file. The zero token stands for any other secret.
type token struct {
	text    string
	expires time.Time // zero if it does not say
}

// parseToken checks no signature, which is for the broker to do.
func parseToken(secret string) token {
	parts := strings.Split(secret, ".")
	if len(parts) != 3 {
		return token{}
	}
	var claims struct {
		Expires float64 `json:"exp"`
	}
	if payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "=")); err != nil || json.Unmarshal(payload, &claims) != nil {
		return token{}
	}
	t := token{text: secret}
	if claims.Expires > 0 {
		t.expires = time.Unix(int64(claims.Expires), 0)
	}
	return t
}

func (t token) expiresWithin(d time.Duration) bool {
	return !t.expires.IsZero() && time.Until(t.expires) <= d
}

// explain adds the token's expiry to why a login has failed, as the broker gives no reason.
func (t token) explain(err error) error {
	if !t.expiresWithin(0) {
		return err
	}
	return wrap(err, "the token in broker.password_file expired at %s", t.expires.UTC().Format(time.RFC3339))
}

// refusesToken reports whether a refusal is of an expired token, and so says nothing of the login's permissions.
// The broker cuts a long reason short, so this looks for the earliest words that tell the two apart.
func refusesToken(e *amqp.Error) bool {
	return e.Code == amqp.AccessRefused && strings.Contains(e.Reason, "', backend rabbit_auth_backend_oauth2")
}

// tokens is what a dialer knows of the tokens that it has read.
type tokens struct {
	accepted atomic.Pointer[token] // that of the latest login

	trying    sync.Mutex // guards the two below, and is held during a trial
	refused   string
	refusedAt time.Time
}

func (t *tokens) isAccepted(candidate token) bool {
	accepted := t.accepted.Load()
	return accepted != nil && accepted.text == candidate.text
}

// logsIn tries a token on a connection of its own, as the broker closes one that is given a bad token.
func (v *vhost) logsIn(candidate token) bool {
	d := v.control.dialer
	known := &d.tokens
	known.trying.Lock()
	defer known.trying.Unlock()
	switch {
	case known.isAccepted(candidate):
		return true
	case known.refused == candidate.text && time.Since(known.refusedAt) < tokenRetrial:
		return false
	}
	trial, err := d.login(v.ctx, v.names.prefix+" token", heartbeat, new(wire.Brake))
	if err == nil {
		trial.hangUp()
		return trial.token.text == candidate.text
	}
	if known.refused != candidate.text && v.ctx.Err() == nil {
		v.log.Warn("cannot log in with the new token; open connections keep the old one", zap.Error(err))
	}
	known.refused, known.refusedAt = candidate.text, time.Now()
	return false
}

// renewal returns the token that should take the place of held, if the file has one.
func (v *vhost) renewal(held token) (next token, found bool) {
	_, next, _ = v.control.dialer.readPassword() // A file that is being replaced is read again soon.
	if next.text == "" || next.text == held.text {
		return next, false
	}
	// A trial can fail for another reason, such as a limit on connections. At the end there is nothing left to lose.
	lastChance := held.expiresWithin(2*tokenPoll) && next.expires.After(held.expires)
	return next, lastChance || v.logsIn(next)
}

// outdates reports whether the file has another token than held, and that has logged in.
func (v *vhost) outdates(held token) bool {
	if held.text == "" || v.ctx.Err() != nil {
		return false
	}
	d := v.control.dialer
	_, next, _ := d.readPassword()
	return next.text != held.text && d.tokens.isAccepted(next)
}

// keepRenewed gives a connection each new token, until it closes. If none comes in time it hangs up, as RabbitMQ does from
// 4.2.6. An older one keeps the connection and refuses every call, which would be taken for a lack of permissions.
func (l *link) keepRenewed(s session) {
	v, log := l.vhost, l.vhost.log.With(zap.String("connection", l.role))
	closes := s.conn.NotifyClose(make(chan *amqp.Error, 1))
	// If the broker has just taken a token that has expired by this machine's clock, that clock is ahead.
	held, clockAgrees := s.token, !s.token.expiresWithin(0)
	for v.ctx.Err() == nil && !s.conn.IsClosed() {
		pause := tokenPoll
		if next, found := v.renewal(held); found {
			if err := s.conn.UpdateSecret(next.text, "broker.password_file has changed"); err != nil {
				if v.ctx.Err() == nil {
					log.Warn("cannot renew the token; connecting again", zap.Error(err))
				}
				s.hangUp()
				return
			}
			log.Info("renewed the token", zap.Time("expires", next.expires))
			held, clockAgrees = next, !next.expiresWithin(0)
		}
		if clockAgrees && held.expiresWithin(pause) {
			if pause = time.Until(held.expires); pause <= 0 {
				log.Warn("the token has expired, and broker.password_file has none that works; closing the connection")
				s.hangUp()
				return
			}
		}
		wait.Either(v.ctx, closes, time.After(pause))
	}
}
