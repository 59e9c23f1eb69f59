// Command leader is one replica of Ration's coordinator.
package main

import (
	"github.com/ration-limiter/ration/internal/leader"
	"github.com/ration-limiter/ration/internal/serve"
)

func main() {
	serve.Main("leader", "Divides each rate limit among a fleet's agents.", new(leader.Config))
}
