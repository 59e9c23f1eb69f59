// Package keyed finds a rule's state by key, for the agent and for the leader.
// It exists because a general map costs two more cache misses, twice the memory
// and twice the collector's work for each key.
package keyed

import (
	"encoding/binary"
	"strings"
	"unsafe"
)

// short is the longest name that a Key holds within itself.
const short = 16

// Key must be the first field of whatever an Index holds. It must not be copied.
type Key struct {
	name string
	// text is a short name, padded with zeros.
	text [short]byte
}

// SetName copies the name, which may be part of a caller's large buffer. It may
// be called once.
func (k *Key) SetName(name string) {
	if len(name) <= short {
		k.name = unsafe.String(&k.text[0], copy(k.text[:], name))
	} else {
		k.name = strings.Clone(name)
	}
}

// BorrowName names a key that no Index holds, for as long as the caller's string
// lasts. SetName may follow.
func (k *Key) BorrowName(name string) { k.name = name }

// Name returns the key's name.
func (k *Key) Name() string { return k.name }

func (k *Key) hasText(low, high uint64) bool {
	return (binary.LittleEndian.Uint64(k.text[:])^low)|(binary.LittleEndian.Uint64(k.text[8:])^high) == 0
}

// word reads eight bytes of a name, and halfWord four. They check no bounds.
func word(name string, at int) uint64 {
	return binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(unsafe.Pointer(unsafe.StringData(name)), at))[:])
}

func halfWord(name string, at int) uint64 {
	return uint64(binary.LittleEndian.Uint32((*[4]byte)(unsafe.Add(unsafe.Pointer(unsafe.StringData(name)), at))[:]))
}
