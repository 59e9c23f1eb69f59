// Command rationctl reads and changes Ration's rules, and shows what they do.
package main

import "github.com/ration-limiter/ration/internal/ctl"

func main() { ctl.Main() }
