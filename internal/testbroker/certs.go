package testbroker

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Certs names the PEM files of a throwaway CA and of two certificates it signed.
// The server's is good for localhost and 127.0.0.1.
type Certs struct {
	CAFile, CAKeyFile             string
	ServerCertFile, ServerKeyFile string
	ClientCertFile, ClientKeyFile string
}

// NewCerts makes a CA that nothing trusts yet.
func NewCerts(t testing.TB) Certs {
	t.Helper()
	certs, err := writeCerts(t.TempDir())
	must(t, "make certificates", err)
	return certs
}

// ClientTLS configures a client that trusts the CA, and shows its certificate.
func (c Certs) ClientTLS(t testing.TB) *tls.Config {
	t.Helper()
	return &tls.Config{Certificates: keyPair(t, c.ClientCertFile, c.ClientKeyFile), RootCAs: c.pool(t)}
}

func keyPair(t testing.TB, certFile, keyFile string) []tls.Certificate {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	must(t, "load a certificate", err)
	return []tls.Certificate{pair}
}

func (c Certs) pool(t testing.TB) *x509.CertPool {
	t.Helper()
	ca, err := os.ReadFile(c.CAFile)
	must(t, "load the CA", err)
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(ca)
	return pool
}

func writeCerts(dir string) (Certs, error) {
	file := func(name string) string { return filepath.Join(dir, name+".pem") }
	certs := Certs{
		CAFile: file("ca"), CAKeyFile: file("ca-key"),
		ServerCertFile: file("server"), ServerKeyFile: file("server-key"),
		ClientCertFile: file("client"), ClientKeyFile: file("client-key"),
	}
	var ca signer
	err := ca.issue(certs.CAFile, certs.CAKeyFile, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA " + unique()},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	if err != nil {
		return certs, err
	}
	return certs, errors.Join(
		ca.issue(certs.ServerCertFile, certs.ServerKeyFile, &x509.Certificate{
			Subject:  pkix.Name{CommonName: "localhost"},
			DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.ParseIP(loopback)},
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}),
		ca.issue(certs.ClientCertFile, certs.ClientKeyFile, clientCert("client")),
	)
}

func clientCert(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:  pkix.Name{CommonName: name},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
}

// IssueClient writes another client's certificate from the CA, and its key. It is good until the time.
func (c Certs) IssueClient(t testing.TB, name string, until time.Time, certFile, keyFile string) {
	t.Helper()
	pair, cert := keyPair(t, c.CAFile, c.CAKeyFile)[0], clientCert(name)
	cert.NotAfter = until
	ca := signer{cert: pair.Leaf, key: pair.PrivateKey.(*ecdsa.PrivateKey)}
	must(t, "issue a certificate", ca.issue(certFile, keyFile, cert))
}

// signer is a CA. The first certificate that it issues is its own.
type signer struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

func (s *signer) issue(certFile, keyFile string, cert *x509.Certificate) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if s.cert == nil {
		s.cert, s.key = cert, key
	}
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), cmp.Or(cert.NotAfter, time.Now().AddDate(0, 1, 0))
	certDER, err := x509.CreateCertificate(rand.Reader, cert, s.cert, key.Public(), s.key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	return errors.Join(writePEM(certFile, "CERTIFICATE", certDER), writePEM(keyFile, "PRIVATE KEY", keyDER))
}

func writePEM(file, kind string, der []byte) error {
	return os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}
