package config

import (
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// asSaved returns text as several editors would save it.
func asSaved(text string) []string {
	return []string{text, "\uFEFF" + text, strings.ReplaceAll(text+"\n", "\n", "\r\n"), "\n\n" + text + "  \n  \n"}
}

func asUTF16(text string) string {
	data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+text)))
	return string(data)
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const file = "queues:\n  - name: commandés\n    policy:\n      max_retry_cycles: 5"
	for _, saved := range append(asSaved(file), asUTF16(file), "---\n"+file+"\n---\n") {
		q := input{file: saved}.mustLoad(t).Queues[0]
		if q.Name != "commandés" || q.Policy.MaxCycles != 5 {
			t.Errorf("%q gives %+v", saved, q)
		}
	}
}

func TestASecretReadsTheSameHoweverItWasSaved(t *testing.T) {
	const password = "pässw0rd x"
	for _, saved := range asSaved(password) {
		if got, err := ReadSecret(writeFile(t, saved)); got != password || err != nil {
			t.Errorf("%q gives %q, %v", saved, got, err)
		}
	}
	if _, err := ReadSecret(writeFile(t, asUTF16(password))); err == nil || !strings.Contains(err.Error(), "save it as UTF-8") {
		t.Errorf("UTF-16 gives %v", err)
	}
	if _, err := ReadSecret(writeFile(t, " \r\n")); err == nil || !strings.Contains(err.Error(), "the file is empty") {
		t.Errorf("an empty file gives %v", err)
	}
}

func TestPEMFilesReadTheSameHoweverTheyWereSaved(t *testing.T) {
	certs := testbroker.NewCerts(t)
	resave := func(path string, way int) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return writeFile(t, asSaved(string(data))[way])
	}
	for way := range asSaved("") {
		files := TLS{CAFile: resave(certs.CAFile, way), CertFile: resave(certs.ClientCertFile, way), KeyFile: resave(certs.ClientKeyFile, way)}
		if settings, err := files.Load(); err != nil || len(settings.Certificates) != 1 || settings.RootCAs == nil {
			t.Errorf("way %d: %v", way, err)
		}
	}
	if _, err := (TLS{CAFile: writeFile(t, "text")}).Load(); err == nil || !strings.Contains(err.Error(), "ca_file") {
		t.Errorf("a file with no certificate gives %v", err)
	}
}
