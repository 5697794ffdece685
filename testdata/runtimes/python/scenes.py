"""Programs that hang, and healthy ones that look alike. Usage: scenes.py NAME. A comment "# at: X" marks a line."""
import _thread, asyncio, concurrent.futures, ctypes, gc, logging, multiprocessing, os, queue, signal, socket
import sys, tempfile, threading, time, traceback


def ready(*words):
    os.write(1, " ".join(map(str, ("ready", *words))).encode() + b"\n")


def thread(work, *args, name=None, daemon=False):
    started = threading.Thread(target=work, args=args, name=name or work.__name__, daemon=daemon)
    started.start()
    return started


def until(holds):
    while not holds():
        time.sleep(0.01)


def rest():
    ready()
    time.sleep(3600)


def beat():
    while True:
        time.sleep(0.05)


def cycle(make):
    first, second, met = make(), make(), threading.Barrier(2, ready)

    def debit():
        with first:
            met.wait()
            with second:  # at: debit
                pass

    def audit():
        try:
            with second:
                for _ in range(2):
                    met.wait()
                    with first:  # at: audit
                        pass
        finally:
            pass

    thread(debit), thread(audit)
    time.sleep(3600)


def rlock_cycle():
    cycle(threading.RLock)


def lock_cycle():
    cycle(threading.Lock)


def condition_cycle():
    cycle(threading.Condition)


def semaphore_cycle():
    cycle(threading.Semaphore)


def relock():
    class Cache:
        def __init__(self):
            self.guard = threading.Lock()

        def get(self):
            with self.guard:
                return self.load()

        def load(self):
            ready()
            with self.guard:  # at: load
                pass

    Cache().get()


def owner_ended():
    lock = threading.RLock()
    thread(lock.acquire, name="gone").join()
    ready()
    lock.acquire()  # at: owner_ended


def join_under_lock():
    lock = threading.Lock()

    def flush():
        ready()
        with lock:  # at: flush
            pass

    with lock:
        thread(flush).join()  # at: join_under_lock


def log_handler_blocked():
    reader, writer = os.pipe()
    logging.basicConfig(stream=open(writer, "w"), level=logging.INFO)
    thread(lambda: logging.info("x" * 200000), name="chatty")
    os.read(reader, 1)
    ready()
    logging.info("stuck")  # at: log_handler_blocked


def import_blocked():
    folder = tempfile.mkdtemp()
    with open(folder + "/settings.py", "w") as file:
        file.write("import __main__\n__main__.thread(__main__.configure).join()\n")
    sys.path.append(folder)
    sys.dont_write_bytecode = True
    __import__("settings")


def configure():
    folder = sys.path.pop()
    os.unlink(folder + "/settings.py"), os.rmdir(folder)
    ready()
    import settings  # at: configure


def pool_starved():
    pool, met = concurrent.futures.ThreadPoolExecutor(2, "pool"), threading.Barrier(2, ready)

    def render():
        met.wait()
        return pool.submit(int).result()  # at: render

    pool.submit(render), pool.submit(render)
    time.sleep(3600)


def future_behind_lock():
    lock, pool = threading.RLock(), concurrent.futures.ThreadPoolExecutor(2, "pool")

    def save():
        ready()
        with lock:  # at: save
            pass

    with lock:
        concurrent.futures.wait([pool.submit(save)])  # at: future_behind_lock


def die(n):
    if n == 1:
        os.kill(os.getpid(), signal.SIGKILL)


def worker_died():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        first = set(multiprocessing.active_children())
        result = pool.map_async(die, range(4), 1)
        until(lambda: len(now := set(multiprocessing.active_children())) == 2 and now != first and result._number_left == 1)
        ready(*(child.pid for child in multiprocessing.active_children()))
        result.get()  # at: worker_died


def queue_full():
    jobs = queue.Queue(1)

    def upload():
        while True:
            jobs.get()
            time.sleep(3600)  # at: upload

    thread(upload)
    jobs.put(1), jobs.put(2)
    ready()
    jobs.put(3)  # at: queue_full


def slow_consumer():
    jobs = queue.Queue(1)

    def upload():
        while True:
            jobs.get()
            time.sleep(2)

    def produce():
        while True:
            jobs.put(1)

    thread(upload)
    ready()
    produce()


def process_queue(pause):
    def upload(jobs):
        while True:
            jobs.get()
            time.sleep(pause)  # at: upload_in_child

    context = multiprocessing.get_context("fork")
    jobs = context.Queue(2)
    context.Process(target=upload, args=(jobs,)).start()
    for number in range(10**6):
        if number == 3:
            ready()
        jobs.put(number)  # at: process_queue


def process_queue_full():
    process_queue(3600)


def slow_process():
    process_queue(2)


def task_queue(pause):
    async def upload(jobs):
        while True:
            await jobs.get()
            await asyncio.sleep(pause)  # at: upload_in_task

    async def main():
        jobs = asyncio.Queue(3)
        consumer = asyncio.create_task(upload(jobs), name="upload")
        while not consumer.done():
            await jobs.put(1)  # at: task_queue

    run_loop(main)


def task_queue_full():
    task_queue(3600)


def slow_task():
    task_queue(2)


def slower_task():
    task_queue(14)


def task_queue_full_beside_a_heartbeat():
    async def beat():
        while True:
            await asyncio.sleep(14)

    async def main():
        jobs, heart = asyncio.Queue(3), asyncio.create_task(beat())
        while not heart.done():
            await jobs.put(1)  # at: no_consumer

    run_loop(main)


def sleeps_with(make, pause, times):
    async def throttle(lock):
        async with lock:
            for _ in range(times):
                await asyncio.sleep(pause)  # at: throttle

    async def main():
        lock = make()
        await asyncio.gather(throttle(lock), throttle(lock))

    run_loop(main)


def lock_for_a_short_sleep():
    sleeps_with(asyncio.Lock, 14, 1)


def semaphore_for_a_short_sleep():
    sleeps_with(asyncio.Semaphore, 14, 1)


def lock_over_many_sleeps():
    sleeps_with(asyncio.Lock, 2, 10000)


def crowd(pause):
    """A great many tasks behind one lock."""
    count = int(os.environ.get("TASKS", "30000"))

    async def refresh(lock):
        async with lock:
            await asyncio.sleep(pause)  # at: refresh

    async def handle(lock):
        async with lock:  # at: handle
            await asyncio.sleep(pause)

    async def main():
        lock = asyncio.Lock()
        tasks = [asyncio.create_task(refresh(lock), name="refresh"), *(asyncio.create_task(handle(lock)) for _ in range(count))]
        done = asyncio.gather(*tasks)
        await asyncio.sleep(0)
        asyncio.get_running_loop().call_soon(ready)
        await done

    gc.disable()  # it would only make the start slow
    asyncio.run(main())


def crowd_behind_lock():
    crowd(3600)


def crowd_moves():
    crowd(0.1)


def event_never_set():
    done = threading.Event()
    thread(beat, daemon=True)
    ready()
    done.wait()  # at: event_never_set


def barrier_short():
    met = threading.Barrier(3)

    def phase():
        met.wait()  # at: phase

    thread(phase), thread(phase, name="other")
    until(lambda: met.n_waiting == 2)
    ready()


def gil_held():
    def call():
        ready()
        ctypes.PyDLL(None).sleep(3600)  # at: call

    thread(call)
    beat()


def run_loop(main):
    async def first():
        asyncio.get_running_loop().call_later(0.05, ready)
        await main()

    asyncio.run(first())


def task_cycle():
    async def main():
        first, second = asyncio.Lock(), asyncio.Lock()

        async def pay():
            async with first:
                await asyncio.sleep(0)
                async with second:  # at: pay
                    pass

        async def refund():
            async with second:
                await asyncio.sleep(0)
                async with first:  # at: refund
                    pass

        await asyncio.gather(asyncio.create_task(pay(), name="pay"), asyncio.create_task(refund(), name="refund"))

    run_loop(main)


def tasks_take_turns():
    async def use(lock):
        async with lock:
            await asyncio.sleep(3600)  # at: use

    async def main():
        lock = asyncio.Lock()
        await asyncio.gather(*(asyncio.create_task(use(lock), name=name) for name in ("first", "second")))

    run_loop(main)


def task_awaits_thread():
    lock = threading.RLock()

    def store():
        with lock:  # at: store
            pass

    async def main():
        await asyncio.get_running_loop().run_in_executor(None, store)  # at: task_awaits_thread

    gone = thread(lock.acquire, name="gone", daemon=True)
    until(lambda: not os.path.exists(f"/proc/self/task/{gone.native_id}"))  # join returns before its stack is free
    thread(time.sleep, 3600, name="heir")  # it gets the address of the one that has ended
    run_loop(main)


def future_forgotten():
    async def fetch(reply):
        await reply  # at: fetch

    async def main():
        await asyncio.create_task(fetch(asyncio.get_running_loop().create_future()), name="fetch")

    thread(run_loop, main, name="loop").join()


def idle_pools():
    processes = multiprocessing.get_context("fork").Pool(2)
    threads, jobs, simple, stop = concurrent.futures.ThreadPoolExecutor(2), queue.Queue(), queue.SimpleQueue(), threading.Event()
    processes.map(abs, range(4)), list(threads.map(abs, range(4)))

    def consume(source):
        while True:
            source.get()

    def report():
        while not stop.wait(0.1):
            pass

    thread(consume, jobs), thread(consume, simple), thread(report)
    serve_for_ever()


def idle_loop():
    async def consume(jobs):
        while True:
            await jobs.get()

    async def serve(reader, writer):
        await reader.read()

    async def main():
        jobs, stop = asyncio.Queue(), asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        workers = [asyncio.create_task(consume(jobs)) for _ in range(500)]
        async with await asyncio.start_server(serve, "127.0.0.1", 0):
            await stop.wait()

    run_loop(main)


def loaded_threads():
    lock, slots, jobs = threading.Lock(), threading.Semaphore(2), queue.Queue(2)
    pool = concurrent.futures.ThreadPoolExecutor(2)

    def produce():
        while True:
            jobs.put(pool.submit(sum, range(2000)).result())

    def consume():
        while True:
            jobs.get()
            with slots, lock:
                time.sleep(0.003)

    threads = [thread(work) for work in (produce, produce, consume, consume, consume, consume)]
    ready()
    threads[0].join()


def loaded_loop():
    async def handle(lock):
        while True:
            async with lock:
                await asyncio.sleep(0.003)

    async def main():
        lock = asyncio.Lock()
        await asyncio.gather(*(handle(lock) for _ in range(20)))

    run_loop(main)


def loaded_process_pool():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        ready()
        pool.map(time.sleep, [0.01] * 30000, 1)


def slow_future():
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        work = pool.submit(lambda: time.sleep(3600))
        ready()
        work.result()


def shapes():
    """Frames of each sort, with secrets in their variables."""
    token, unfed = os.environ["PLANTED"][::-1], queue.Queue()

    def numbers(secret):
        yield [block(secret) for _ in "x"]

    def block(secret):
        unfed.get()

    class Größe:
        def __init__(self, password):
            self.password = password
            list(  # at: call_over_lines
                numbers({"key": password}),
            )

    def 深い(n):
        return 深い(n - 1) if n else Größe(token)

    deep = thread(深い, 40, name="größe")
    thread(block, token, name="job-" + token)
    _thread.start_new_thread(block, (token.encode(),))
    until(lambda: len(unfed.not_empty._waiters) == 3 and not unfed.mutex.locked())
    time.sleep(0.05)
    ready(*(f"{frame.f_code.co_name}:{line}" for frame, line in traceback.walk_stack(sys._current_frames()[deep.ident])))
    time.sleep(3600)


def serve_for_ever():
    with socket.create_server(("127.0.0.1", 0)) as server:
        ready()
        server.accept()


def damaged():
    ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p
    state = ctypes.pythonapi.PyThreadState_Get()
    ctypes.c_void_p.from_address(state + 8).value = state  # the next thread is itself
    serve_for_ever()


def web_server(leak):
    from aiohttp import web

    async def main():
        lock, app = asyncio.Lock(), web.Application()

        async def page(request):
            await lock.acquire()  # at: handler_stuck
            if not leak:
                lock.release()
            return web.Response()

        app.add_routes([web.get("/", page)])
        runner, listener = web.AppRunner(app), socket.create_server(("127.0.0.1", 0))
        await runner.setup()
        await web.SockSite(runner, listener).start()
        if not os.fork():
            with socket.create_connection(listener.getsockname()) as client:
                listener.close()
                for last in False, True:
                    client.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
                    if not (last and leak):
                        client.recv(4096)
                rest()
        await asyncio.Event().wait()

    asyncio.run(main())


def handler_stuck():
    web_server(True)


def idle_web_server():
    web_server(False)


def end_with_parent():
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)


if __name__ == "__main__":
    os.register_at_fork(after_in_child=end_with_parent)
    globals()[sys.argv[1]]()
