package tokens

import "fmt"

// Describe spells out every field of the pool's count, so that one which Pack misses shows.
func (p *Pool) Describe() string {
	if bucket, ok := p.kind.(*steady); ok {
		plain := *bucket
		plain.history = nil
		return fmt.Sprintf("%+v %+v %+v", plain, bucket.history, p.former)
	}
	return fmt.Sprintf("%+v %+v", p.kind, p.former)
}
