package ledger

// A block holds a part of the accounts that there are, within these bounds.
const (
	blockDivisor       = 8
	minBlock, maxBlock = 4, 256
)

// slab keeps a shard's accounts in blocks. The collector marks a million of those
// in a quarter of the time that separate ones take, and asks wait while it does.
// Its zero value is empty.
type slab struct {
	roomy []*block
	live  int
}

type block struct {
	accounts []account
	free     []*account
	// place is the block's in roomy, while it has room.
	place int
}

// take returns an account that is empty but for its block.
func (s *slab) take() *account {
	if len(s.roomy) == 0 {
		s.grow()
	}
	b := s.roomy[len(s.roomy)-1]
	a := b.free[len(b.free)-1]
	b.free = b.free[:len(b.free)-1]
	if len(b.free) == 0 {
		b.free = nil
		s.unlist(b)
	}
	s.live++
	a.block = b
	return a
}

func (s *slab) grow() {
	size := min(max(s.live/blockDivisor, minBlock), maxBlock)
	b := &block{accounts: make([]account, size), free: make([]*account, size)}
	for i := range b.free {
		b.free[i] = &b.accounts[size-1-i]
	}
	s.list(b)
}

// release empties an account for another key, and lets go of its block if that is now unused.
func (s *slab) release(a *account) {
	b := a.block
	*a = account{}
	s.live--
	b.free = append(b.free, a)
	switch len(b.free) {
	case 1:
		s.list(b)
	case len(b.accounts):
		s.unlist(b)
	}
}

func (s *slab) list(b *block) {
	b.place = len(s.roomy)
	s.roomy = append(s.roomy, b)
}

func (s *slab) unlist(b *block) {
	last := len(s.roomy) - 1
	s.roomy[b.place] = s.roomy[last]
	s.roomy[b.place].place = b.place
	s.roomy[last] = nil
	s.roomy = s.roomy[:last]
}
