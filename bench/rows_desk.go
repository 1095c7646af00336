package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// The desk is an origin with 12 workers that take 40 ms for a block.
const (
	deskWorkers = 12
	deskRate    = deskWorkers * int(time.Second/serviceTime) // blocks a second
)

func (s *scene) desk(k *stock) string {
	return s.origin(k.Content, testbed.OriginOptions{Delay: serviceTime, Workers: deskWorkers}).URL
}

// reportGoodput reports the blocks of whole answers from the third second to the
// last, as a share of what the desk can do in that time. An answer's blocks are
// spread evenly over its time, since a large one reaches past either end.
func (s *scene) reportGoodput(what string, all answers, seconds int, goal target) {
	var blocks float64
	for _, a := range all.where(answer.ok) {
		from, took := a.start.Sub(all[0].start).Seconds(), a.took.Seconds()
		within := max(min(from+took, float64(seconds))-max(from, settling), 0)
		blocks += float64(blocksOf(a.bytes)) * within / took
	}
	s.report(figure{what: what, value: 100 * blocks / float64(deskRate*(seconds-settling)), unit: "%", target: goal})
}

// blocksOf counts the leaves of a file and the nodes above them.
func blocksOf(size int64) int {
	level := int((size + 64*kib - 1) / (64 * kib))
	blocks := level
	for level > 1 {
		level = (level + 173) / 174
		blocks += level
	}
	return blocks
}

// files asks the desk for distinct files at a fixed rate, so that their blocks
// come to 1.5 or 4 times its capacity. With files of 8, 20 or 40 leaves, a case
// lasts 11 s and clients wait 3 s. The mix has from 1 to 400 leaves, spread evenly
// on a logarithmic scale; it lasts 23 s and clients wait 30 s. Requests from the
// first 3 s are not judged.
func files(s *scene) {
	for _, c := range []struct {
		name     string
		leaves   func(i int) int
		seconds  int
		patience time.Duration
	}{
		{"8", func(int) int { return 8 }, 11, 3 * time.Second},
		{"20", func(int) int { return 20 }, 11, 3 * time.Second},
		{"40", func(int) int { return 40 }, 11, 3 * time.Second},
		{"mix", mixedLeaves, 23, 30 * time.Second},
	} {
		for _, load := range []float64{1.5, 4} {
			s.part(fmt.Sprintf("files/%s/%gx", c.name, load), func(s *scene) {
				k := newStock()
				var items []item
				for blocks := 0; blocks < int(load*float64(deskRate*c.seconds)); {
					file := k.file(c.leaves(len(items)) * 64 * kib)
					items, blocks = append(items, file), blocks+blocksOf(file.root.Size)
				}
				all := s.atRate(s.start(s.desk(k)).URL, items, float64(len(items))/float64(c.seconds), c.patience)
				s.judgeFiles(fmt.Sprintf("%s at %g×: ", c.name, load), all, c.seconds)
			})
		}
	}
}

// mixedLeaves steps by the golden ratio, so that any stretch of requests brings
// much the same work.
func mixedLeaves(i int) int {
	_, fraction := math.Modf(float64(i) * math.Phi)
	return int(math.Round(math.Pow(400, fraction)))
}

func (s *scene) judgeFiles(name string, all answers, seconds int) {
	s.reportGoodput(name+"goodput", all, seconds, atLeast(90))
	hasBegun := func(a answer) bool { return a.begun }
	judged := all[len(all)*settling/seconds:]
	begun, everBegun := judged.where(hasBegun), all.where(hasBegun)
	s.report(figure{
		what: name + "begun but unfinished", value: percent(len(begun.where(answer.failed)), len(begun)), unit: "%", target: atMost(5),
		note: fmt.Sprintf("of %d; %d of %d from the start; whole ones took %s at the median", len(begun),
			len(everBegun.where(answer.failed)), len(everBegun), number(begun.where(answer.ok).millis(0.5), " ms")),
	})
	s.reportRefusals(name, judged.where(func(a answer) bool { return !a.begun }), 100*time.Millisecond)
}

// names asks the desk for distinct files of 4 KiB in four folders, in a random
// order, for 8 s. Clients wait 2 s. Then a new process caches 3,000 of the files,
// and each is asked for once by CID and once by name, so that no request is a
// repeat.
func names(s *scene) {
	const rate, seconds, cached = 1200, 8, 3000
	k := newStock()
	items := slices.Concat(k.folder(), k.folder(), k.folder(), k.folder())
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })

	s.part("names/load", func(s *scene) {
		all := s.atRate(s.start(s.desk(k)).URL, items[:rate*seconds], rate, clientWait)
		s.reportGoodput("goodput", all, seconds, atLeast(93))
	})
	s.part("names/cpu", func(s *scene) {
		v, byName := s.start(s.plainOrigin(k.Content)), items[:cached]
		byCID, raw := slices.Clone(byName), slices.Clone(byName)
		for i, it := range byName {
			byCID[i].path = "/ipfs/" + it.root.CID.String()
			raw[i].path = byCID[i].path + "?format=raw"
		}
		micros := func(items []item) float64 {
			before := v.cpu()
			check(s.inTurn(v.URL, items).firstError())
			return (v.cpu() - before) * 1e6 / float64(len(items))
		}
		micros(slices.Concat(raw, items[cached:][:100])) // the others bring the folders
		direct, named := micros(byCID), micros(byName)
		s.report(figure{what: "CPU for a cached file, by name against by CID", value: named / direct, unit: "×", target: atMost(2),
			note: fmt.Sprintf("%.0f µs and %.0f µs", named, direct)})
	})
}

// fair asks the desk for distinct blocks of 4 KiB for 8 s. Clients wait 2 s, and
// are told apart by X-Forwarded-For. The twenty ask at the same moments, and are
// judged from the start.
func fair(s *scene) {
	const seconds, flood, others, each = 8, 1000, 20, 5
	k := newStock()
	heavy, light := many(seconds*flood, 4*kib, k.block), many(seconds*others*each, 4*kib, k.block)
	for i := range heavy {
		heavy[i].client = "198.51.100.1"
	}
	for i := range light {
		light[i].client = fmt.Sprint("192.0.2.", 1+i%others)
	}
	v := s.start(s.desk(k))
	var one answers
	twenty := make(answers, len(light))
	together(
		func() { one = s.atRate(v.URL, heavy, flood, clientWait) },
		func() {
			s.pace(seconds*each, each, func(i int) {
				copy(twenty[i*others:], s.atOnce(v.URL, light[i*others:][:others], clientWait))
			})
		},
	)
	s.reportServed("the twenty's requests served", twenty, atLeast(99))
	s.report(figure{what: "their p99", value: twenty.where(answer.ok).millis(0.99), unit: " ms", target: atMost(250)})
	s.reportGoodput("goodput", slices.Concat(one, twenty), seconds, atLeast(93))
}
