package evidence

// SamplesFacts are the facts of the surface thread.samples: what the running threads did over a short window.
type SamplesFacts struct {
	Threads []ThreadSamples `json:"threads"`
}

// ThreadSamples is the window of one thread.
type ThreadSamples struct {
	TID      int    `json:"tid"`
	WindowUS int64  `json:"window_us"`
	CPUUS    int64  `json:"cpu_us"`
	Sleeps   uint64 `json:"sleeps"`
	IOBytes  uint64 `json:"io_bytes,string"`
	Samples  int    `json:"samples"`
	InKernel int    `json:"in_kernel"` // of the samples
	// OneLoop says that every sample fell in user code, within a few hundred bytes of one function.
	OneLoop bool `json:"one_loop"`
	// SameRegisters says that the samples show the same few states again and again, in code that changes no others.
	SameRegisters bool `json:"same_registers"`
	// Top holds the innermost functions of the samples, the commonest first.
	Top []FunctionSamples `json:"top,omitempty"`
}

// FunctionSamples is how many samples fell in a function. Function is empty for code that has no name.
type FunctionSamples struct {
	Function string `json:"function,omitzero"`
	Module   string `json:"module"`
	Samples  int    `json:"samples"`
}
