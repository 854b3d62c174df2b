// Calls the driver through cgo from goroutines whose stacks grow and move. For each count on
// stdin, every goroutine allocates and frees that many blocks; the reply is how many succeeded.
package main

/*
#include "ascend.h"

// Go must not see a device address as a pointer.
static int allocate_and_free(uint64_t size)
{
	void *address;
	int err = halMemAlloc(&address, size, hal_flag(SPACE_DEVICE, 0, MODULE_APP));

	return err ? err : halMemFree(address);
}
*/
import "C"

import (
	"fmt"
	"runtime"
)

const goroutines = 4

func atDepth(depth int, size uint64) int {
	if depth > 0 {
		var padding [64]int
		padding[depth%len(padding)] = atDepth(depth-1, size)
		return padding[depth%len(padding)]
	}
	if C.allocate_and_free(C.uint64_t(size)) != 0 {
		return 0
	}
	return 1
}

func work(size uint64, count int, results chan<- int) {
	succeeded := 0
	for i := 0; i < count; i++ {
		succeeded += atDepth(i%200, size)
		if i%100 == 0 {
			runtime.GC()
		}
	}
	results <- succeeded
}

func main() {
	fmt.Println("ready")
	for {
		var count int
		if _, err := fmt.Scan(&count); err != nil {
			return
		}
		results := make(chan int)
		for i := uint64(1); i <= goroutines; i++ {
			go work(1024*i, count, results)
		}
		total := 0
		for i := 0; i < goroutines; i++ {
			total += <-results
		}
		fmt.Println(total)
	}
}
