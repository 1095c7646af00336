package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// hot runs wrk with one thread for 3 s. wrk checks statuses but not bytes, so
// those are compared before and after. nginx has two workers and sendfile.
func hot(s *scene) {
	need("wrk")
	for _, c := range []struct {
		what string
		size int
		goal float64
	}{{"4 KiB", 4 * kib, 0.7}, {"1 MiB", mib, 0.9}} {
		s.each([]contestant{sluice, nginxCache, rainbowBlocks}, func(s *scene) {
			k := newStock()
			file, v := k.fileFor(s.who, c.size), s.start(s.plainOrigin(k.Content))
			check(s.download(v, file).err)
			before := v.cpu()
			count, rate := s.wrk(v.URL + file.path)
			cpu := v.cpu() - before
			check(s.download(v, file).err)
			s.report(figure{what: c.what, value: rate, unit: "/s", cpu: cpu * gib / (count * float64(c.size)),
				note: number(cpu*1e6/count, " µs of CPU a request")})
		})
		s.compare(c.what, nginxCache, atLeast(c.goal))
	}
}

var (
	wrkTotals = regexp.MustCompile(`(?s)(\d+) requests in .*Requests/sec:\s+([\d.]+)`)
	wrkErrors = regexp.MustCompile(`(Non-2xx|Socket errors).*`)
)

func (s *scene) wrk(url string, flags ...string) (count, rate float64) {
	output, err := exec.CommandContext(s.ctx, "wrk", append(flags, "-t1", "-c64", "-d3s", "--timeout=5s", url)...).Output()
	check(err)
	totals := wrkTotals.FindSubmatch(output)
	if fault := wrkErrors.Find(output); totals == nil || fault != nil {
		check(fmt.Errorf("wrk: %s: %s", fault, output))
	}
	count, _ = strconv.ParseFloat(string(totals[1]), 64)
	rate, _ = strconv.ParseFloat(string(totals[2]), 64)
	return count, rate
}

// growth measures each size in a new process, with no link. Linear is taken as at
// most 1.2 times the time for each block, since ten times the entries are up to
// thirty times the blocks. Where they are fewer than ten times, each block holds
// more entries, and the time is that for each entry. Flat is at most 1.5 times
// the peak resident memory.
// GATEWAY_CACHE_MEMORY is 1MiB and GATEWAY_READAHEAD_MEMORY 4MiB, which the smaller
// size fills too, so that what is still filling does not pass for growth. Each
// connection gets its own file of 256 KiB.
func growth(s *scene) {
	small := gateway(ownName, "GATEWAY_CACHE_MEMORY=1MiB", "GATEWAY_READAHEAD_MEMORY=4MiB")
	for _, c := range []struct {
		what   string
		size   int
		items  func(k *stock, size int) []item
		memory target
	}{
		{"file of %d MiB", 100, func(k *stock, n int) []item { return many(1, n*mib, k.file) }, atMost(1.5)},
		{"listing of %d entries", 10_000, func(k *stock, n int) []item { return many(1, n, k.listing) }, atMost(1.5)},
		{"listing of %d entries", 100_000, func(k *stock, n int) []item { return many(1, n, k.listing) }, atMost(1.5)},
		{"%d connections", 100, func(k *stock, n int) []item { return many(n, 256*kib, k.file) }, target{}},
	} {
		s.with(small, func(s *scene) {
			var seconds, memory [2]float64
			var blocks [2]int
			for i, size := range []int{c.size, 10 * c.size} {
				k := newStock()
				items, v := c.items(k, size), s.start(s.plainOrigin(k.Content))
				all := s.atOnce(v.URL, items, ownPatience)
				check(all.firstError())
				seconds[i], memory[i], blocks[i] = all.seconds(), v.peakMiB(), k.Len()
			}
			what := fmt.Sprintf(c.what, c.size) + ", tenfold: "
			work, each := float64(blocks[1])/float64(blocks[0]), "block"
			if work < 9 { // which leaves room for a file's inner nodes
				work, each = 10, "entry"
			}
			s.report(figure{what: what + "time for each " + each, value: seconds[1] / seconds[0] / work, unit: "×", target: atMost(1.2),
				note: fmt.Sprintf("%.2f s for %d blocks, then %.2f s for %d", seconds[0], blocks[0], seconds[1], blocks[1])})
			s.report(figure{what: what + "memory", value: memory[1] / memory[0], unit: "×", target: c.memory,
				note: fmt.Sprintf("%.0f MiB, then %.0f MiB", memory[0], memory[1])})
		})
	}
}

// restart fills a disk cache with one download, stops the server and the origin,
// and times a download from a new process. For both servers the files are still
// in the kernel's page cache, so this measures the server and not the disk. nginx
// verifies nothing, so the bar is the lower of 55% of its speed, and 85% of what
// all cores reach when they only read and hash the same files, at the best of
// three tries.
func restart(s *scene) {
	const what = "from disk"
	alone := contestant{name: "reading and hashing alone"}
	s.each([]contestant{sluice, nginxCache}, func(s *scene) {
		k, dir := newStock(), s.tempDir()
		file, origin := k.fileFor(s.who, gib), s.origin(k.Content, testbed.OriginOptions{})
		start := func() *server {
			if s.who.name == nginxCache.name {
				return s.nginx(dir, nginxCaching, "server "+host(origin.URL)+";")
			}
			return gateway(ownName, "GATEWAY_CACHE_DIR="+dir).start(s, []string{origin.URL})
		}
		first := start()
		check(s.downloadWithin(first, file, time.Minute).err)
		s.sleep(time.Second)
		first.Close()
		origin.Close()
		syscall.Sync() // or the kernel would write the files out meanwhile
		s.report(s.download(start(), file).rate(what, target{}))
		if s.who.name == ownName {
			best := slices.MinFunc([]transfer{readAndHash(dir), readAndHash(dir), readAndHash(dir)},
				func(a, b transfer) int { return cmp.Compare(a.took, b.took) })
			s.add(alone.name, best.rate(what, target{}))
		}
	})
	own, measured := s.value(sluice, what)
	if bar, ok := s.value(alone, what); ok && measured {
		bar *= 0.85
		if theirs, ok := s.value(nginxCache, what); ok {
			bar = min(bar, 0.55*theirs)
		}
		s.report(figure{what: what + ", against the bar", value: own / bar, unit: "×", target: atLeast(1), note: number(bar, " Mbit/s")})
	}
}

// readAndHash goes through a disk cache's blocks on all cores, 64 KiB at a time.
func readAndHash(dir string) transfer {
	paths, err := filepath.Glob(filepath.Join(dir, "*", "*.blocks"))
	check(err)
	var total atomic.Int64
	start, before := time.Now(), ownCPU()
	for _, path := range paths {
		file, err := os.Open(path)
		check(err)
		var next atomic.Int64
		together(slices.Repeat([]func(){func() {
			buffer := make([]byte, 64*kib)
			for n := len(buffer); n == len(buffer); total.Add(int64(n)) {
				n, _ = file.ReadAt(buffer, (next.Add(1)-1)*64*kib)
				sha256.Sum256(buffer[:n])
			}
		}}, runtime.NumCPU())...)
		check(file.Close())
	}
	return transfer{answer: answer{took: time.Since(start), bytes: total.Load()}, cpu: (ownCPU() - before) * gib / float64(total.Load())}
}
