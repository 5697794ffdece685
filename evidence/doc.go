// Package evidence defines the bundle and the rules that seal, verify, compare and hand it off.
//
// It is portable: it knows nothing of /proc and imports nothing of Linux. Of procwitness it imports
// only the portable text, textfile, keys and origin.
package evidence
