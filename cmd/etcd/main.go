// Command etcd is upstream's etcd server, unchanged, at the version that
// Ration is tested with.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	etcdmain.Main(os.Args)
}
