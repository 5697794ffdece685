package store

import (
	"bytes"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const window = 512 << 10

// With constant options neither constructor can fail.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(window), zstd.WithLowerEncoderMem(true))
		return e
	})
	decoders = sync.Pool{New: func() any {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(2*window))
		return d
	}}
)

// Packed is a sealed bundle, compressed. That is how it waits for a disk or for a client.
type Packed struct {
	frame []byte
	size  int64
}

// Pack compresses a sealed bundle.
func Pack(data []byte) Packed {
	// The encoder reserves room for data that does not compress.
	return Packed{bytes.Clone(encoder().EncodeAll(data, nil)), int64(len(data))}
}

// Size is that of the sealed bundle.
func (p Packed) Size() int64 { return p.size }

// Held is the memory that p takes.
func (p Packed) Held() int64 { return int64(len(p.frame)) }

// WriteTo writes the sealed bytes piece by piece, and checks their checksum and their size.
func (p Packed) WriteTo(w io.Writer) (int64, error) {
	d := decoders.Get().(*zstd.Decoder)
	defer func() {
		_ = d.Reset(nil) // lets go of the frame
		decoders.Put(d)
	}()
	if err := d.Reset(bytes.NewReader(p.frame)); err != nil {
		return 0, err
	}
	n, err := io.Copy(w, io.LimitReader(d, p.size+1))
	if err == nil && n != p.size {
		err = fmt.Errorf("it does not have the %d bytes that its index entry names", p.size)
	}
	return n, err
}

// Bytes returns the sealed bytes.
func (p Packed) Bytes() ([]byte, error) {
	out := bytes.NewBuffer(make([]byte, 0, p.size+bytes.MinRead))
	_, err := p.WriteTo(out)
	return out.Bytes(), err
}
