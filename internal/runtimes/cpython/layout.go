package cpython

// absent is the offset of a member that a version lacks. Added to any address, it gives one that cannot be read.
const absent = 1 << 62

// layout is where one minor version keeps things. `make generate-python-layouts` fills it in from the tags.
type layout struct {
	interpreters uint64 `c:"_PyRuntimeState.interpreters.head"`
	mainThread   uint64 `c:"_PyRuntimeState.main_thread"`
	runtimeGIL   uint64 `c:"_PyRuntimeState.ceval.gil"`

	// From 3.13 a build states these itself, at the start of _PyRuntime.
	statedFreeThreaded uint64 `c:"_Py_DebugOffsets.free_threaded"`
	statedThreads      uint64 `c:"_Py_DebugOffsets.interpreter_state.threads_head"`
	statedNext         uint64 `c:"_Py_DebugOffsets.interpreter_state.next"`
	statedModules      uint64 `c:"_Py_DebugOffsets.interpreter_state.imports_modules"`
	statedGIL          uint64 `c:"_Py_DebugOffsets.interpreter_state.ceval_gil"`
	statedThreadSize   uint64 `c:"_Py_DebugOffsets.thread_state.size"`

	interpNext    uint64 `c:"_is.next"`
	interpThreads uint64 `c:"_is.threads.head _is.tstate_head"`
	interpModules uint64 `c:"_is.imports.modules _is.modules"`
	interpGIL     uint64 `c:"_is.ceval.gil"`

	gilHolder   uint64 `c:"_gil_runtime_state.last_holder"`
	gilLocked   uint64 `c:"_gil_runtime_state.locked"`
	gilSwitches uint64 `c:"_gil_runtime_state.switch_number"`
	gilCond     uint64 `c:"_gil_runtime_state.cond"`
	gilMutex    uint64 `c:"_gil_runtime_state.mutex"`

	threadSize   uint64 `c:"_ts"`
	threadNext   uint64 `c:"_ts.next"`
	threadInterp uint64 `c:"_ts.interp"`
	threadIdent  uint64 `c:"_ts.thread_id"`
	threadTID    uint64 `c:"_ts.native_thread_id"`
	threadFrame  uint64 `c:"_ts.current_frame _ts.frame"`
	threadCFrame uint64 `c:"_ts.cframe"`
	cframeFrame  uint64 `c:"_PyCFrame.current_frame"`
	threadTasks  uint64 `c:"_PyThreadStateImpl.asyncio_tasks_head"`

	frameBack    uint64 `c:"_PyInterpreterFrame.previous _frame.f_back"`
	frameCode    uint64 `c:"_PyInterpreterFrame.f_executable _PyInterpreterFrame.f_code _frame.f_code"`
	frameGlobals uint64 `c:"_PyInterpreterFrame.f_globals _frame.f_globals"`
	frameAt      uint64 `c:"_PyInterpreterFrame.instr_ptr _PyInterpreterFrame.prev_instr _frame.f_lasti"`
	frameOwner   uint64 `c:"_PyInterpreterFrame.owner"`
	frameLocals  uint64 `c:"_PyInterpreterFrame.localsplus _frame.f_localsplus"`
	frameTop     uint64 `c:"_PyInterpreterFrame.stackpointer _PyInterpreterFrame.stacktop _frame.f_stackdepth _frame.f_stacktop"`
	frameBlocks  uint64 `c:"_frame.f_blockstack"`
	frameNBlocks uint64 `c:"_frame.f_iblock"`
	blockSize    uint64 `c:"PyTryBlock"`
	blockLevel   uint64 `c:"PyTryBlock.b_level"`

	codeName      uint64 `c:"PyCodeObject.co_name"`
	codeFile      uint64 `c:"PyCodeObject.co_filename"`
	codeFirstLine uint64 `c:"PyCodeObject.co_firstlineno"`
	codeLines     uint64 `c:"PyCodeObject.co_linetable PyCodeObject.co_lnotab"`
	codeHandlers  uint64 `c:"PyCodeObject.co_exceptiontable"`
	codeBytes     uint64 `c:"PyCodeObject.co_code_adaptive"`
	codeNames     uint64 `c:"PyCodeObject.co_names"`
	codeLocals    uint64 `c:"PyCodeObject.co_localsplusnames PyCodeObject.co_varnames"`
	codeCells     uint64 `c:"PyCodeObject.co_cellvars"`
	codeFrees     uint64 `c:"PyCodeObject.co_freevars"`

	typeName       uint64 `c:"_typeobject.tp_name"`
	typeSize       uint64 `c:"_typeobject.tp_basicsize"`
	typeFlags      uint64 `c:"_typeobject.tp_flags"`
	typeBase       uint64 `c:"_typeobject.tp_base"`
	typeDictOffset uint64 `c:"_typeobject.tp_dictoffset"`
	typeKeys       uint64 `c:"_heaptypeobject.ht_cached_keys"`

	textState   uint64 `c:"PyASCIIObject.state"`
	asciiSize   uint64 `c:"PyASCIIObject"`
	compactSize uint64 `c:"PyCompactUnicodeObject"`
	bytesData   uint64 `c:"PyBytesObject.ob_sval"`
	tupleItems  uint64 `c:"PyTupleObject.ob_item"`
	setMask     uint64 `c:"PySetObject.mask"`
	setTable    uint64 `c:"PySetObject.table"`

	dictKeys      uint64 `c:"PyDictObject.ma_keys"`
	dictValues    uint64 `c:"PyDictObject.ma_values"`
	valuesItems   uint64 `c:"_dictvalues.values"`
	valuesValid   uint64 `c:"_dictvalues.valid"`
	keysSize      uint64 `c:"_dictkeysobject.dk_size"`
	keysIndexLog2 uint64 `c:"_dictkeysobject.dk_log2_index_bytes"`
	keysKind      uint64 `c:"_dictkeysobject.dk_kind"`
	keysCount     uint64 `c:"_dictkeysobject.dk_nentries"`
	keysIndices   uint64 `c:"_dictkeysobject.dk_indices"`

	builtinDef      uint64 `c:"PyCFunctionObject.m_ml"`
	builtinSelf     uint64 `c:"PyCFunctionObject.m_self"`
	descriptorName  uint64 `c:"PyDescrObject.d_name"`
	methodFunction  uint64 `c:"PyMethodObject.im_func"`
	methodSelf      uint64 `c:"PyMethodObject.im_self"`
	functionName    uint64 `c:"PyFunctionObject.func_name"`
	functionClosure uint64 `c:"PyFunctionObject.func_closure"`
	coroutineFrame  uint64 `c:"PyGenObject.gi_iframe PyGenObject.gi_frame"`

	rlockOwner uint64 `c:"rlockobject.rlock_owner rlockobject.lock.thread"`

	queueList  uint64 `c:"simplequeueobject.lst"`
	queueItems uint64 `c:"simplequeueobject.buf.items"`
	queueCap   uint64 `c:"simplequeueobject.buf.items_cap"`

	futureLoop     uint64 `c:"TaskObj.task_loop"`
	futureCallback uint64 `c:"TaskObj.task_callback0"`
	futureState    uint64 `c:"TaskObj.task_state"`
	taskWaiter     uint64 `c:"TaskObj.task_fut_waiter"`
	taskCoroutine  uint64 `c:"TaskObj.task_coro"`
	taskName       uint64 `c:"TaskObj.task_name"`
	taskNode       uint64 `c:"TaskObj.task_node"`
}
