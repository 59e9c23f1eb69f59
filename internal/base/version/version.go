// Package version says which build of Ration is running.
package version

import "runtime/debug"

// stamp is set by the linker; see the Makefile.
var stamp string

// String returns the version stamped at link time, or else the module version
// that the Go toolchain recorded, as it does for go install.
func String() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
