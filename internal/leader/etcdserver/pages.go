package etcdserver

import (
	"encoding/binary"
	"fmt"
	"io"
)

// The layout of a page in bbolt's file. Its header has an id of 8 bytes, flags
// and a count of 2 each, and 4 for how many further pages it runs into. So many
// elements follow, each of four words. A leaf's are flags, an offset and the
// sizes of a key and a value. A branch's are an offset, a key's size and a child's id.
const (
	headerBytes, elementBytes             = 16, 16
	flagsAt, countAt, overflowAt, childAt = 8, 10, 12, 8
	branchFlag, leafFlag                  = 1, 2
)

// pages checks that the trees in a database share no page and stay inside it.
// bbolt's Tx.Check cannot be used: on such damage it panics in a goroutine of
// its own, or never ends.
type pages struct {
	file io.ReaderAt
	size uint64
	// taken has an entry for each page of the database.
	taken []bool
}

// claim marks the pages of the tree below id as taken.
func (p *pages) claim(id uint64) error {
	corrupt := fmt.Errorf("page %d is corrupt", id)
	if id >= uint64(len(p.taken)) {
		return corrupt
	}
	page := make([]byte, p.size)
	if _, err := p.file.ReadAt(page, int64(id*p.size)); err != nil {
		return err
	}
	order := binary.NativeEndian
	flags, count := order.Uint16(page[flagsAt:]), uint64(order.Uint16(page[countAt:]))
	length := 1 + uint64(order.Uint32(page[overflowAt:]))
	switch {
	case order.Uint64(page) != id, flags != branchFlag && flags != leafFlag, id+length > uint64(len(p.taken)):
		return corrupt
	case headerBytes+count*elementBytes > length*p.size:
		return corrupt
	}
	for part := id; part < id+length; part++ {
		if p.taken[part] {
			return corrupt
		}
		p.taken[part] = true
	}
	elements := make([]byte, count*elementBytes)
	if _, err := p.file.ReadAt(elements, int64(id*p.size+headerBytes)); err != nil {
		return err
	}
	for at := uint64(0); at < count*elementBytes; at += elementBytes {
		element := elements[at:]
		if headerBytes+at+reach(element, flags) > length*p.size {
			return corrupt
		}
		if flags == leafFlag {
			continue
		}
		if err := p.claim(order.Uint64(element[childAt:])); err != nil {
			return err
		}
	}
	return nil
}

// reach returns how far beyond an element's start its key and value end.
func reach(element []byte, flags uint16) uint64 {
	word := func(i int) uint64 { return uint64(binary.NativeEndian.Uint32(element[4*i:])) }
	if flags == leafFlag {
		return word(1) + word(2) + word(3)
	}
	return word(0) + word(1)
}
