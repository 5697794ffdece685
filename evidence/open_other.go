//go:build !unix

package evidence

// openNonblock is not needed where a folder cannot hold a FIFO.
const openNonblock = 0
