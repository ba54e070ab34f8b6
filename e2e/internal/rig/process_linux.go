package rig

import "syscall"

// dieWithTest keeps a sidecar from outliving a test that panics or times out.
func dieWithTest() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
