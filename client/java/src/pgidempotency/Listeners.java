package pgidempotency;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/** Those that wait to hear what became of a nested transaction's writes, which only the real commit decides. */
final class Listeners {
    /** What became of the writes. */
    enum Fate { COMMITTED, ROLLED_BACK, UNKNOWN }

    private final List<Consumer<Fate>> waiting = new ArrayList<>();

    void add(Consumer<Fate> listener) {
        waiting.add(listener);
    }

    int count() {
        return waiting.size();
    }

    /** The writes of all but the first {@code count} have been undone, whatever becomes of the rest. */
    void undoAfter(int count) {
        waiting.subList(count, waiting.size()).replaceAll(listener -> fate -> listener.accept(Fate.ROLLED_BACK));
    }

    void moveTo(Listeners outer) {
        outer.waiting.addAll(waiting);
        waiting.clear();
    }

    void tell(Fate fate) {
        while (!waiting.isEmpty()) {
            waiting.remove(0).accept(fate);
        }
    }
}
