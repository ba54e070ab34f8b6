package listener

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
)

// Greeting is a server's INFO.
type Greeting struct {
	ServerID     string `json:"server_id"`
	Version      string `json:"version"`
	MaxPayload   int    `json:"max_payload"`
	Domain       string `json:"domain"`
	AuthRequired bool   `json:"auth_required"`
	TLSRequired  bool   `json:"tls_required"`
	TLSAvailable bool   `json:"tls_available"`
	TLSVerify    bool   `json:"tls_verify"`

	fields map[string]json.RawMessage
}

// ParseGreeting reads the text of an INFO.
func ParseGreeting(text []byte) (g Greeting, err error) {
	if err := errors.Join(json.Unmarshal(text, &g), json.Unmarshal(text, &g.fields)); err != nil || g.fields == nil {
		return Greeting{}, errors.New("the server's INFO is malformed")
	}
	return g, nil
}

// hidden lists the fields that would send a client round the listener, or have it start TLS.
var hidden = []string{"connect_urls", "ws_connect_urls", "ip", "host", "port", "tls_required", "tls_verify", "tls_available"}

// frameFor returns the INFO for an app that has connected to local.
func (g Greeting) frameFor(local net.Addr) []byte {
	for _, name := range hidden {
		delete(g.fields, name)
	}
	if at, err := netip.ParseAddrPort(local.String()); err == nil {
		g.fields["host"], _ = json.Marshal(at.Addr())
		g.fields["port"] = strconv.AppendUint(nil, uint64(at.Port()), 10)
	}
	text, _ := json.Marshal(g.fields) // all of it was parsed as JSON
	return fmt.Appendf(nil, "INFO %s\r\n", text)
}
