// Two threads deadlock on two monitors.
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.Phaser;

public class Stuck {
    static Thread take(Object own, Object other, Phaser bothHold) {
        Thread thread = new Thread(() -> {
            synchronized (own) {
                bothHold.arriveAndAwaitAdvance();
                synchronized (other) {}
            }
        });
        thread.start();
        return thread;
    }

    public static void main(String[] words) throws Exception {
        Object first = new Object(), second = new Object();
        Phaser bothHold = new Phaser(2);
        Thread one = take(first, second, bothHold), other = take(second, first, bothHold);
        while (one.getState() != Thread.State.BLOCKED || other.getState() != Thread.State.BLOCKED) Thread.sleep(10);
        Files.createFile(Path.of("ready"));
        Thread.sleep(300000);
    }
}
