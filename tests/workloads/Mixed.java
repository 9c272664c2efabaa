// Compiles, collects garbage, and takes the faults that the virtual machine turns into exceptions.
import java.util.*;
import java.util.stream.*;

public class Mixed {
    static int descend(int depth) { return descend(depth + 1) + 1; }

    public static void main(String[] arguments) {
        var groups = IntStream.range(0, 300_000).parallel().mapToObj(Integer::toHexString)
            .collect(Collectors.groupingBy(String::length, TreeMap::new, Collectors.counting()));
        double sum = 0;
        for (int i = 1; i < 300_000; i++) {
            String text = i % 50_000 == 0 ? null : "x";
            try { sum += StrictMath.log(i) * text.length(); } catch (NullPointerException error) { sum /= 2; }
        }
        try { descend(0); } catch (StackOverflowError error) { System.gc(); }
        System.out.println(groups + " " + sum);
    }
}
