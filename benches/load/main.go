// Loads that Python is too slow to make. Each prints its figures as JSON.
//
// Usage: load pipeline|submit|listing|crowd|calls|provider|talk|probe|flood|delay [flags]
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

type figures map[string]float64

var (
	payload = strings.Repeat("x", 200)
	urls    = flag.String("urls", "", "servers, with commas between")
	model   = flag.String("model", "gpt-4o-mini", "the name of the model to call")
	tasks   = flag.Int("tasks", 0, "how many to run")
	lanes   = flag.Int("lanes", 64, "how many at once")
	rate    = flag.Int("rate", 0, "tasks a second, or 0 for as many as it can")
	seconds = flag.Float64("seconds", 1, "for how long")
)

func main() {
	check(flag.CommandLine.Parse(os.Args[2:]))
	loads := map[string]func() figures{
		"pipeline": pipeline, "submit": submit, "listing": listing,
		"crowd": crowd, "calls": calls, "provider": provider, "talk": talk,
		"probe": probe, "flood": flood, "delay": delay,
	}
	check(json.NewEncoder(os.Stdout).Encode(loads[os.Args[1]]()))
}

func period() time.Duration {
	return time.Duration(*seconds * float64(time.Second))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func inLanes(work func(lane int)) {
	var group sync.WaitGroup
	for lane := range *lanes {
		group.Go(func() { work(lane) })
	}
	group.Wait()
}

// timed gathers the durations that each lane has measured.
func timed(work func(lane int) []time.Duration) figures {
	each, start := make([][]time.Duration, *lanes), time.Now()
	inLanes(func(lane int) { each[lane] = work(lane) })
	elapsed, all := time.Since(start), slices.Concat(each...)
	slices.Sort(all)
	return figures{
		"count":  float64(len(all)),
		"rate":   float64(len(all)) / elapsed.Seconds(),
		"median": all[len(all)/2].Seconds() * 1000,
		"p99":    all[len(all)*99/100].Seconds() * 1000,
	}
}

// repeated times one call after another in each lane.
func repeated(call func()) figures {
	return timed(func(int) (times []time.Duration) {
		for start := time.Now(); time.Since(start).Seconds() < *seconds; {
			began := time.Now()
			call()
			times = append(times, time.Since(began))
		}
		return times
	})
}
