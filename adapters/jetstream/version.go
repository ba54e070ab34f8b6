package jetstream

import (
	"fmt"
	"slices"
)

// oldestServer is the first version that checks a login's account and
// permissions on all of the JetStream API, and the oldest that the tests run on.
var oldestServer = []int{2, 10, 27}

// checkVersion refuses a server that is too old. It accepts a version that it cannot read.
func checkVersion(version string) error {
	v := make([]int, 3)
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]); err == nil && slices.Compare(v, oldestServer) < 0 {
		return fmt.Errorf("the server is NATS %s, and antidote needs %d.%d.%d or later", version, oldestServer[0], oldestServer[1], oldestServer[2])
	}
	return nil
}
