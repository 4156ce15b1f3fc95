// Spends known shares of its time under known callers, on the main goroutine and on another.
package main

import "runtime"

var sink uint64

//go:noinline
func burn(rounds uint64) {
	value := sink
	for i := uint64(0); i < rounds; i++ {
		value = value*value + i
	}
	sink = value
}

//go:noinline
func heavy() {
	burn(300_000_000)
	sink++
}

// Its frames make the stack grow and move.
//
//go:noinline
func descend(depth int) {
	var room [64]uint64
	room[sink%64] = sink
	if depth == 0 {
		burn(100_000_000)
	} else {
		descend(depth - 1)
	}
	sink += room[depth]
}

type node struct{ next *node }

// The collector marks on the system stack.
//
//go:noinline
func collect() {
	var list *node
	for i := 0; i < 500_000; i++ {
		list = &node{list}
	}
	for i := 0; i < 10; i++ {
		runtime.GC()
	}
	runtime.KeepAlive(list)
}

//go:noinline
func worker(done chan bool) {
	descend(5)
	done <- true
}

func main() {
	done := make(chan bool)
	go worker(done)
	<-done
	heavy()
	collect()
}
