package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/internal/config"
)

// rereadAfter is how long a token is used before its file is read again.
const rereadAfter = time.Second

// token is the secret in a file, which may be replaced while antidote runs.
type token struct {
	path string

	mu     sync.Mutex
	digest [sha256.Size]byte // so that comparing reveals no length
	readAt time.Time
}

func (t *token) read() error {
	t.readAt = time.Now()
	secret, err := config.ReadToken(t.path)
	if err == nil {
		t.digest = sha256.Sum256([]byte(secret))
	}
	return err
}

func (t *token) matches(given string) bool {
	digest := sha256.Sum256([]byte(given))
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.readAt) >= rereadAfter {
		_ = t.read() // a file that is being replaced leaves the last token in force
	}
	return subtle.ConstantTimeCompare(digest[:], t.digest[:]) == 1
}
