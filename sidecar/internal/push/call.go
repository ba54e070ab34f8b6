package push

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

const headerEndConversation = "Antidote-End-Conversation"

// call makes one attempt.
func (d *Door) call(ctx context.Context, offer door.Offer) (verdict door.Verdict) {
	conn, err := d.client.take(ctx)
	if err != nil {
		return door.Verdict{Outcome: policy.Unsent, Cause: err.Error()}
	}
	defer d.client.giveBack(conn)

	message := offer.Delivery.Message()
	conn.request = appendHeaders(append(conn.request[:0], d.client.opening...), d.queue, message, offer.Attempt, offer.Trace)
	deadline := time.Now().Add(d.config.Timeout)
	switch err := conn.exchange(message.Body, deadline, func(r *http.Response) { verdict = judge(r) }); {
	case err == nil:
		return verdict
	case !time.Now().Before(deadline):
		return door.Verdict{Outcome: policy.Failure, Cause: fmt.Sprintf("timeout: no reply within %s", d.config.Timeout)}
	default:
		// The error may quote a malformed reply, so it is a detail.
		return door.Verdict{Outcome: policy.Loss, Cause: "the call broke", Detail: err.Error()}
	}
}

// judge reads a reply. An error in its body changes nothing.
func judge(response *http.Response) door.Verdict {
	status := response.StatusCode
	if status >= 200 && status < 300 {
		return door.Verdict{Outcome: policy.Success}
	}
	verdict := door.Verdict{Outcome: policy.Failure, Cause: "HTTP " + strconv.Itoa(status)}
	switch status {
	case http.StatusUnprocessableEntity:
		verdict.Outcome = policy.Poison
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		verdict.Delay = retryAfter(response.Header.Get("Retry-After"), time.Now())
	}
	detail, _ := io.ReadAll(io.LimitReader(response.Body, maxReply))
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
