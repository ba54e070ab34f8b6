package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	webhookTimeout = 5 * time.Second
	webhookTries   = 3
	maxWebhookRead = 64 << 10
)

// Webhook posts events to a URL.
type Webhook struct {
	url    string
	client http.Client
}

// NewWebhook returns a webhook for the caller to close. It follows no redirect.
func NewWebhook(url string) *Webhook {
	return &Webhook{url: url, client: http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment}, Timeout: webhookTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Close closes the connections.
func (w *Webhook) Close() { w.client.CloseIdleConnections() }

// Post tries a few times. Its error holds neither the URL's path nor the reply.
func (w *Webhook) Post(ctx context.Context, e Event) error {
	payload, err := json.Marshal(e)
	if err == nil {
		_, err = backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, w.post(ctx, payload) }, backoff.WithMaxTries(webhookTries))
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if err != nil {
		return fmt.Errorf("posting to the webhook: %w", err)
	}
	return nil
}

func (w *Webhook) post(ctx context.Context, payload []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(payload))
	if err != nil {
		return backoff.Permanent(err)
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {"antidote"}}
	response, err := w.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxWebhookRead)
	switch status := response.StatusCode; {
	case status >= 200 && status < 300:
		return nil
	case status >= 500, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests:
		return fmt.Errorf("HTTP %d", status)
	default:
		return backoff.Permanent(fmt.Errorf("HTTP %d", status))
	}
}
