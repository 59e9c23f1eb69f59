package main

import (
	"fmt"
	"strings"
)

func printHeader(names ...string) {
	printCells(names...)
	fmt.Printf("|%s\n", strings.Repeat("---|", len(names)))
}

func printCells(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }

func percent(part float64) string { return fmt.Sprintf("%.1f%%", 100*part) }
