//go:build !linux

package rig

import "syscall"

// dieWithTest needs Linux. Elsewhere an orphan ends when it next writes to its closed log.
func dieWithTest() *syscall.SysProcAttr { return nil }
