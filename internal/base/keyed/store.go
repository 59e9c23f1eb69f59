package keyed

import (
	"encoding/binary"
	"hash/maphash"
	"unsafe"
)

const (
	// MaxValue is the longest value of a Store.
	MaxValue = 120
	// A value's room grows in steps from minRoom, so that few changes move its item.
	minRoom, roomStep = 32, 4

	chunkBits = 14
	chunkSize = 1 << chunkBits
	// slotBytes is what the index takes for each item, at its usual load.
	slotBytes = 8
)

var storeSeed = maphash.MakeSeed()

// Store maps names to short values. Its items lie one after another in chunks, so
// one costs little beyond its own bytes, and the collector nothing. It holds at
// most 4 GiB. Its zero value is empty. It is not safe for concurrent use.
type Store struct {
	chunks [][]byte
	// The slot of a deleted item stays taken until the index is next built.
	slots []storeSlot
	taken int

	count, liveBytes, deadBytes int
	// visiting is set during Each, when no item may change its place.
	visiting bool
}

// storeSlot has a byte of an item's hash, or zero, and the item's place. It has no padding.
type storeSlot struct {
	tag   uint8
	where [4]byte
}

func (s *storeSlot) place() uint32 { return binary.LittleEndian.Uint32(s.where[:]) }

// storeItem is the rest of a chunk from where one begins: the room for its value and
// whether it is deleted, the length of its name, the name, and the value.
type storeItem []byte

const (
	headerBytes = 3
	deletedBit  = 0x80
)

func (i storeItem) deleted() bool { return i[0]&deletedBit != 0 }
func (i storeItem) nameEnd() int  { return headerBytes + int(binary.LittleEndian.Uint16(i[1:])) }
func (i storeItem) size() int     { return i.nameEnd() + int(i[0]&^deletedBit) }
func (i storeItem) value() []byte { return i[i.nameEnd():i.size()] }

// name needs no copy, since a name's bytes are never written again.
func (i storeItem) name() string { return unsafe.String(&i[headerBytes], i.nameEnd()-headerBytes) }

// Hash stands for a name in four bytes, within one process. See WithHash.
type Hash uint32

// HashOf returns the hash of a name.
func HashOf(name string) Hash { return Hash(maphash.String(storeSeed, name)) }

func (h Hash) tag() uint8 { return max(uint8(h), 1) }

func (s *Store) home(h Hash) int { return int(uint64(h) * uint64(len(s.slots)) >> 32) }

func (s *Store) after(slot int) int {
	if slot+1 == len(s.slots) {
		return 0
	}
	return slot + 1
}

func (s *Store) at(place uint32) storeItem { return s.chunks[place>>chunkBits][place%chunkSize:] }

// Len returns the number of items.
func (s *Store) Len() int { return s.count }

// Bytes returns the memory that they need. Deleted ones take at most a quarter more.
func (s *Store) Bytes() int64 { return int64(s.liveBytes + s.count*slotBytes) }

// Find returns a name's value, or nil. The value has spare bytes after it. It may
// be changed in place until the next Put or Delete.
func (s *Store) Find(name string) []byte {
	if i := s.find(name, HashOf(name)); i != nil {
		return i.value()
	}
	return nil
}

func (s *Store) find(name string, hash Hash) storeItem {
	if s.count == 0 {
		return nil
	}
	for slot := s.home(hash); s.slots[slot].tag != 0; slot = s.after(slot) {
		if s.slots[slot].tag != hash.tag() {
			continue
		}
		if i := s.at(s.slots[slot].place()); !i.deleted() && i.name() == name {
			return i
		}
	}
	return nil
}

// WithHash visits the items whose names have a hash. It is seldom more than one.
// The visitor must not call Put or Delete.
func (s *Store) WithHash(hash Hash, visit func(name string, value []byte)) {
	if s.count == 0 {
		return
	}
	for slot := s.home(hash); s.slots[slot].tag != 0; slot = s.after(slot) {
		if s.slots[slot].tag != hash.tag() {
			continue
		}
		if i := s.at(s.slots[slot].place()); !i.deleted() && HashOf(i.name()) == hash {
			visit(i.name(), i.value())
		}
	}
}

// Put sets a name's value, which is at most MaxValue long. The name is at most 8 KiB.
func (s *Store) Put(name string, value []byte) {
	hash := HashOf(name)
	if old := s.find(name, hash); old != nil {
		if len(value) <= len(old.value()) {
			copy(old.value(), value)
			return
		}
		s.delete(old)
	}
	if s.taken >= len(s.slots)*4/5 {
		s.index()
	}
	steps := (max(len(value)-minRoom, 0) + roomStep - 1) / roomStep
	room := minRoom + steps*roomStep
	place, i := s.extend(headerBytes + len(name) + room)
	i[0] = uint8(room)
	binary.LittleEndian.PutUint16(i[1:], uint16(len(name)))
	copy(i[headerBytes:], name)
	copy(i.value(), value)
	s.count++
	s.liveBytes += i.size()
	s.enter(hash, place)
}

// Delete removes a name, if it is there.
func (s *Store) Delete(name string) {
	if i := s.find(name, HashOf(name)); i != nil {
		s.delete(i)
	}
}

func (s *Store) delete(i storeItem) {
	i[0] |= deletedBit
	s.count--
	s.liveBytes -= i.size()
	s.deadBytes += i.size()
	s.tidy()
}

// Each visits every item, in the order in which they were added or last grew. The
// visitor may put or delete the item that it is given.
func (s *Store) Each(visit func(name string, value []byte)) {
	s.visiting = true
	s.eachItem(func(_ uint32, i storeItem) { visit(i.name(), i.value()) })
	s.visiting = false
	s.tidy()
}

// eachItem leaves out the items that are added meanwhile.
func (s *Store) eachItem(visit func(place uint32, i storeItem)) {
	left := s.liveBytes + s.deadBytes
	for chunk, offset := 0, 0; left > 0; {
		if offset == len(s.chunks[chunk]) {
			chunk, offset = chunk+1, 0
			continue
		}
		place := uint32(chunk<<chunkBits | offset)
		i := s.at(place)
		offset += i.size()
		left -= i.size()
		if !i.deleted() {
			visit(place, i)
		}
	}
}

// extend adds room for an item. The first chunk grows bit by bit, since most stores are small.
func (s *Store) extend(size int) (uint32, storeItem) {
	last := len(s.chunks) - 1
	if last < 0 || len(s.chunks[last])+size > chunkSize {
		s.chunks = append(s.chunks, make([]byte, 0, min(len(s.chunks), 1)*chunkSize))
		last++
	}
	offset := len(s.chunks[last])
	s.chunks[last] = append(s.chunks[last], make([]byte, size)...)
	return uint32(last<<chunkBits | offset), s.chunks[last][offset:]
}

func (s *Store) enter(hash Hash, place uint32) {
	slot := s.home(hash)
	for s.slots[slot].tag != 0 {
		slot = s.after(slot)
	}
	s.slots[slot].tag = hash.tag()
	binary.LittleEndian.PutUint32(s.slots[slot].where[:], place)
	s.taken++
}

// index builds an index that is a little under half full.
func (s *Store) index() {
	s.slots, s.taken = make([]storeSlot, s.count*9/4+8), 0
	s.eachItem(func(place uint32, i storeItem) { s.enter(HashOf(i.name()), place) })
}

// tidy copies the items to new chunks once enough deleted ones lie between them.
func (s *Store) tidy() {
	if s.visiting || s.deadBytes <= s.liveBytes/4 {
		return
	}
	old := *s
	s.chunks, s.deadBytes = nil, 0
	old.eachItem(func(_ uint32, i storeItem) {
		_, room := s.extend(i.size())
		copy(room, i)
	})
	s.index()
}
