// Package packing turns a value into a few bytes and back, within one process.
// A type lists its fields once, in a method that takes a Packer and serves both ways.
package packing

import "encoding/binary"

// Packer either writes the fields that it is shown, or reads into them.
type Packer struct {
	bytes   []byte
	reading bool
	// read is how many bytes have been read.
	read int
}

// Writer returns a Packer that writes into room, from its start.
func Writer(room []byte) Packer { return Packer{bytes: room[:0]} }

// Reader returns a Packer that reads what a Writer wrote.
func Reader(bytes []byte) Packer { return Packer{bytes: bytes, reading: true} }

// Reading reports whether the fields are being filled in.
func (p *Packer) Reading() bool { return p.reading }

// Bytes returns what has been written.
func (p *Packer) Bytes() []byte { return p.bytes }

type integer interface {
	~int | ~int64 | ~uint32 | ~uint64
}

// Int packs a number, in fewer bytes the nearer it is to zero.
func Int[T integer](p *Packer, field *T) { *field = T(p.number(int64(*field))) }

// Near packs a number, in fewer bytes the nearer it is to one that is known both ways.
func Near[T integer](p *Packer, field *T, known T) { *field = known + T(p.number(int64(*field-known))) }

// number returns the number that it reads, or the one that it writes.
func (p *Packer) number(written int64) int64 {
	if !p.reading {
		p.bytes = binary.AppendVarint(p.bytes, written)
		return written
	}
	read, size := binary.Varint(p.bytes[p.read:])
	p.read += size
	return read
}

// Flags packs up to eight of them in a byte.
func (p *Packer) Flags(fields ...*bool) {
	if p.reading {
		bits := p.bytes[p.read]
		p.read++
		for i, field := range fields {
			*field = bits&(1<<i) != 0
		}
		return
	}
	var bits byte
	for i, field := range fields {
		if *field {
			bits |= 1 << i
		}
	}
	p.bytes = append(p.bytes, bits)
}

// Len packs the length of a list, whose items the caller then packs.
func Len[S ~[]T, T any](p *Packer, list *S) {
	length := len(*list)
	Int(p, &length)
	if p.reading && length > 0 {
		*list = make(S, length)
	}
}

// Need makes the value that a nil pointer is to be read into.
func Need[T any](field **T) *T {
	if *field == nil {
		*field = new(T)
	}
	return *field
}
