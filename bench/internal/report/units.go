package report

import "fmt"

// scaled shows about three digits of v, in the largest unit that leaves at least one.
func scaled(v, step float64, units ...string) string {
	for ; v >= step && len(units) > 1; units = units[1:] {
		v /= step
	}
	switch {
	case v >= 100 || v == 0:
		return fmt.Sprintf("%.0f%s", v, units[0])
	case v >= 10:
		return fmt.Sprintf("%.1f%s", v, units[0])
	}
	return fmt.Sprintf("%.2f%s", v, units[0])
}

// Nanoseconds shows a time.
func Nanoseconds(n float64) string { return scaled(n, 1000, " ns", " µs", " ms", " s") }

// PerSecond shows a rate.
func PerSecond(n float64) string { return scaled(n, 1000, "/s", "k/s", "M/s") }

// Bytes shows a size.
func Bytes(n float64) string { return scaled(n, 1024, " B", " KiB", " MiB", " GiB") }

// Percent shows a part of one.
func Percent(part float64) string { return fmt.Sprintf("%.1f%%", 100*part) }
