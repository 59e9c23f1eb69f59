// Package allocator divides a limit among its holders.
package allocator

import "slices"

// FairLevel returns the max-min fair level: the most that any one claimant gets
// when capacity is divided so that smaller wants are met in full. If all can
// be met it returns capacity. It sorts wants.
func FairLevel(capacity int64, wants []int64) int64 {
	slices.Sort(wants)
	left := capacity
	for i, want := range wants {
		if even := left / int64(len(wants)-i); want > even {
			return even
		}
		left -= want
	}
	return capacity
}
