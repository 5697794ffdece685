/** Has 300 threads wait for a monitor that is never released. It ends when its input closes. */
public class Crowd {
    public static void main(String[] args) throws Exception {
        Object held = new Object();
        synchronized (held) {
            for (int i = 0; i < 300; i++) {
                new Thread(() -> {
                    synchronized (held) {
                        held.notify();
                    }
                }).start();
            }
            System.out.println("{\"target\": " + new java.io.File("/proc/self").getCanonicalFile().getName() + "}");
            System.in.read();
            System.exit(0);
        }
    }
}
