package postgres

import (
	"slices"
	"strings"
	"unicode"

	"github.com/procwitness/procwitness/internal/native/memory"
)

// The offsets in PgBackendStatus, which are the same in every version.
const entryPID, entryStart, entryQueryStart, entryState, entryQuery = 4, 16, 32, 232, 248

// commands are the only words of SQL that may leave the reader.
var commands = strings.Fields(`ABORT ALTER ANALYZE BEGIN CALL CHECKPOINT CLOSE CLUSTER COMMENT COMMIT COPY CREATE DEALLOCATE
	DECLARE DELETE DISCARD DO DROP END EXECUTE EXPLAIN FETCH GRANT IMPORT INSERT LISTEN LOAD LOCK MERGE MOVE NOTIFY PREPARE
	REASSIGN REFRESH REINDEX RELEASE RESET REVOKE ROLLBACK SAVEPOINT SECURITY SELECT SET SHOW START TABLE TRUNCATE UNLISTEN
	UPDATE VACUUM VALUES WITH`)

// states are by BackendState, with the word that goes before the command.
var states = [...]struct{ name, before string }{
	1: {"idle", " after "}, 2: {"active", " in "}, 3: {"idle in transaction", " after "}, 4: {"in a fastpath call", ""},
	5: {"idle in an aborted transaction", " after "},
}

type session struct {
	remark    string
	began     uint64 // the time of its last command
	client    int
	hasClient bool
}

// session reads what pg_stat_activity would show. All of it is optional, so its errors are dropped.
func (r *reading) session() (s session) {
	mem := memory.NewView(r.target.Memory)
	if port := mem.U64(r.myPort); port != 0 {
		s.client = mem.I32(port)
		s.hasClient = mem.Take() == nil && s.client >= 0
	}
	entry := r.findEntry(mem)
	if entry == 0 {
		return s
	}
	s.began = mem.U64(entry + entryQueryStart)
	state := int(mem.U32(entry + entryState))
	if r.major >= 18 { // it has put "starting" first
		state--
	}
	if state <= 0 || state >= len(states) {
		return s
	}
	s.remark = states[state].name
	if query := mem.U64(entry + entryQuery); r.shared.start <= query && query < r.shared.end && states[state].before != "" {
		const looked = 256
		if word := command(mem.CString(query, looked)); word != "" {
			s.remark += states[state].before + word
		}
	}
	return s
}

// findEntry returns the backend's PgBackendStatus, or 0. Before version 14 the pointer to it is not exported.
func (r *reading) findEntry(mem *memory.View) uint64 {
	started := mem.U64(r.myStart)
	isOurs := func(entry uint64) bool {
		return r.inShared(entry) && mem.I32(entry+entryPID) == r.target.PID && mem.U64(entry+entryStart) == started
	}
	where := r.bss
	if r.myEntry != 0 {
		where = span{r.myEntry, r.myEntry + 8}
	}
	for at := where.start; at < where.end; at += 8 {
		if entry := mem.U64(at); isOurs(entry) {
			return entry
		}
	}
	return 0
}

// command returns the first word of a query, if that is a command. A comment may come before it.
func command(query string) string {
	for before := ""; query != before; {
		before, query = query, strings.TrimLeft(query, " \t\r\n(")
		if strings.HasPrefix(query, "/*") {
			_, query, _ = strings.Cut(query, "*/")
		} else if strings.HasPrefix(query, "--") {
			_, query, _ = strings.Cut(query, "\n")
		}
	}
	if end := strings.IndexFunc(query, func(c rune) bool { return !unicode.IsLetter(c) }); end >= 0 {
		query = query[:end]
	}
	if i := slices.Index(commands, strings.ToUpper(query)); i >= 0 {
		return commands[i]
	}
	return ""
}
