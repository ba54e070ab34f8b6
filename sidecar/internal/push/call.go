package push

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

const (
	// maxReply is how much of a reply is read. A longer one costs its connection.
	maxReply = 64 << 10
	// replyWait is how long a reply's body may lag its status, which alone decides.
	replyWait = time.Second

	headerEndConversation = "Antidote-End-Conversation"
)

// call makes one attempt.
func (d *Door) call(parent context.Context, offer door.Offer) door.Verdict {
	ctx, cancel := context.WithTimeout(parent, d.config.Timeout)
	defer cancel()
	// The transport takes another connection if it wrote nothing to the first.
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})

	message := offer.Delivery.Message()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, d.config.URL, bytes.NewReader(message.Body))
	if err != nil {
		return door.Verdict{Outcome: policy.Unsent, Cause: "push.url is not a URL"}
	}
	request.Header = headers(d.queue, message, offer.Attempt, offer.Trace)
	if user := d.url.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}

	response, err := d.transport.RoundTrip(request)
	switch {
	case err == nil:
		defer func() { _ = response.Body.Close() }()
		defer time.AfterFunc(replyWait, cancel).Stop()
		return judge(response)
	case !connected.Load():
		return door.Verdict{Outcome: policy.Unsent, Cause: err.Error()}
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return door.Verdict{Outcome: policy.Failure, Cause: fmt.Sprintf("timeout: no reply within %s", d.config.Timeout)}
	default:
		// The error may quote a malformed reply, so it is a detail.
		return door.Verdict{Outcome: policy.Loss, Cause: "the call broke", Detail: err.Error()}
	}
}

// judge reads a reply. An error in its body changes nothing.
func judge(response *http.Response) door.Verdict {
	status := response.StatusCode
	body := io.LimitReader(response.Body, maxReply)
	if status >= 200 && status < 300 {
		_, _ = io.Copy(io.Discard, body)
		return door.Verdict{Outcome: policy.Success}
	}
	verdict := door.Verdict{Outcome: policy.Failure, Cause: "HTTP " + strconv.Itoa(status)}
	switch status {
	case http.StatusSwitchingProtocols:
		// Its body is the bare connection, which no context can interrupt.
		return verdict
	case http.StatusUnprocessableEntity:
		verdict.Outcome = policy.Poison
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		verdict.Delay = retryAfter(response.Header.Get("Retry-After"), time.Now())
	}
	detail, _ := io.ReadAll(body)
	verdict.Detail = strings.TrimSpace(string(detail))
	if code := response.Header.Get(headerEndConversation); code != "" && verdict.Outcome == policy.Poison {
		fault := policy.Fault{}
		if fault.Code, _ = strconv.Atoi(code); fault.Check() == nil {
			fault.Description, verdict.End = verdict.Detail, &fault
		} else {
			verdict.Cause += ", with an " + headerEndConversation + " that is not a positive code"
		}
	}
	return verdict
}

// retryAfter reads seconds or a date. Anything else asks for no delay.
func retryAfter(value string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		// The policy has its own, lower cap. This one keeps the product in range.
		return time.Duration(min(seconds, (24*time.Hour).Seconds()) * float64(time.Second))
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(date.Sub(now), 0)
	}
	return 0
}
