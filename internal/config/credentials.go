package config

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
)

var errEmpty = errors.New("the file is empty")

// ReadSecret reads a file that holds one secret, without the byte order mark
// and the white space that editors add around it.
func ReadSecret(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("reading a secret: %w", err)
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return "", fmt.Errorf("reading a secret: %s is UTF-16 or binary; save it as UTF-8 text", path)
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF"))
	if secret == "" {
		return "", fmt.Errorf("reading a secret: %s: %w", path, errEmpty)
	}
	return secret, nil
}

// Load reads the files, and returns the settings for one connection.
func (t TLS) Load() (*tls.Config, error) {
	settings := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName}
	if t.CAFile != "" {
		pem, err := ReadSecret(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("broker.tls.ca_file: %w", err)
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM([]byte(pem)) {
			return nil, fmt.Errorf("broker.tls.ca_file: %s holds no PEM certificate", t.CAFile)
		}
	}
	if t.CertFile != "" {
		cert, certErr := ReadSecret(t.CertFile)
		key, keyErr := ReadSecret(t.KeyFile)
		certificate, err := tls.X509KeyPair([]byte(cert), []byte(key))
		if err = cmp.Or(errors.Join(certErr, keyErr), err); err != nil {
			return nil, fmt.Errorf("broker.tls.cert_file and key_file: %w", err)
		}
		settings.Certificates = []tls.Certificate{certificate}
	}
	return settings, nil
}
