package checkpoint

import (
	"bytes"
	"compress/gzip"
	"io"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/wire"
)

const (
	// A segment is closed once its records take segmentBytes. With one more
	// batch of the longest keys it stays under etcd's 1.5 MiB a request.
	segmentBytes = 512 << 10
	batchRecords = 256
)

// segmentWriter makes a dated header and gzipped records. It reuses its buffers from one segment to the next.
type segmentWriter struct {
	records []byte
	count   int
	packed  bytes.Buffer
	zip     *gzip.Writer
}

func (w *segmentWriter) add(records []protocol.Record) {
	for i := range records {
		w.records = wire.AppendRecord(w.records, &records[i])
	}
	w.count += len(records)
}

func (w *segmentWriter) full() bool { return len(w.records) >= segmentBytes }

// finish returns the segment and empties the writer. None of its records was
// taken after the fleet clock read taken.
func (w *segmentWriter) finish(taken time.Duration) (segment string, count int) {
	// The level is valid and a bytes.Buffer takes every write.
	if w.zip == nil {
		w.zip, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed)
	}
	w.packed.Reset()
	w.packed.Write(dated(taken))
	w.zip.Reset(&w.packed)
	_, _ = w.zip.Write(w.records)
	_ = w.zip.Close()
	count, w.records, w.count = w.count, w.records[:0], 0
	return w.packed.String(), count
}

type segmentReader struct {
	records bytes.Buffer
	zip     gzip.Reader
}

// read calls each with the segment's records, aged to the fleet clock's now.
func (r *segmentReader) read(segment []byte, now time.Duration, each func(protocol.Record)) error {
	if len(segment) > 0 && segment[0] != format {
		return ErrFormat
	}
	if len(segment) < datedHeader {
		return io.ErrUnexpectedEOF
	}
	age := ageOf(segment, now)
	if err := r.zip.Reset(bytes.NewReader(segment[datedHeader:])); err != nil {
		return err
	}
	r.records.Reset()
	if _, err := r.records.ReadFrom(io.LimitReader(&r.zip, 4*segmentBytes)); err != nil {
		return err
	}
	return wire.ReadRecords(r.records.Bytes(), func(record protocol.Record) {
		record.Age += age
		each(record)
	})
}
