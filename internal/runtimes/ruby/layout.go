package ruby

// absent is the offset of a member that a version lacks. Added to any address, it gives one that cannot be read.
const absent = 1 << 62

// layout is where one minor version keeps things. `make generate-ruby-layouts` fills it in from the tags.
type layout struct {
	vmRactors    uint64 `c:"rb_vm_t.ractor.cnt"`
	vmMainThread uint64 `c:"rb_vm_t.ractor.main_thread"`

	threadSelf      uint64 `c:"rb_thread_t.self"`
	threadVM        uint64 `c:"rb_thread_t.vm"`
	threadContext   uint64 `c:"rb_thread_t.ec"`
	threadNative    uint64 `c:"rb_thread_t.nt"`
	nativePthread   uint64 `c:"rb_native_thread.thread_id rb_thread_t.thread_id"`
	threadGroup     uint64 `c:"rb_thread_t.thgroup"`
	threadLocking   uint64 `c:"rb_thread_t.locking_mutex"`
	threadKeeping   uint64 `c:"rb_thread_t.keeping_mutexes"`
	threadScheduler uint64 `c:"rb_thread_t.scheduler"`
	threadName      uint64 `c:"rb_thread_t.name"`

	contextStack uint64 `c:"rb_execution_context_t.vm_stack"`
	contextWords uint64 `c:"rb_execution_context_t.vm_stack_size"`
	contextFrame uint64 `c:"rb_execution_context_t.cfp"`

	frameSize uint64 `c:"rb_control_frame_t"`
	framePC   uint64 `c:"rb_control_frame_t.pc"`
	frameCode uint64 `c:"rb_control_frame_t.iseq"`
	frameSelf uint64 `c:"rb_control_frame_t.self"`
	frameEnv  uint64 `c:"rb_control_frame_t.ep"`

	codeBody      uint64 `c:"rb_iseq_t.body"`
	bodyStart     uint64 `c:"rb_iseq_constant_body.iseq_encoded"`
	bodyPath      uint64 `c:"rb_iseq_constant_body.location.pathobj"`
	bodyLabel     uint64 `c:"rb_iseq_constant_body.location.label"`
	bodyLines     uint64 `c:"rb_iseq_constant_body.insns_info.body"`
	bodyLineCount uint64 `c:"rb_iseq_constant_body.insns_info.size"`
	bodyLineIndex uint64 `c:"rb_iseq_constant_body.insns_info.succ_index_table"`
	lineSize      uint64 `c:"iseq_insn_info_entry"`

	methodDefinition uint64 `c:"rb_callable_method_entry_t.def"`
	definitionID     uint64 `c:"rb_method_definition_struct.original_id"`

	dataType uint64 `c:"RTypedData.type"`
	dataFlag uint64 `c:"RTypedData.typed_flag RTypedData.type"`
	dataBody uint64 `c:"RTypedData.data"`
}

// withShorterThread is the layout of the first releases of 4.0, whose threads lack one word.
func (l layout) withShorterThread() *layout {
	for _, offset := range []*uint64{&l.threadGroup, &l.threadLocking, &l.threadKeeping, &l.threadScheduler, &l.threadName} {
		*offset -= 8
	}
	return &l
}
