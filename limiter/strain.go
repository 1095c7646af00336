package limiter

const (
	failureStrain = 4
	refusalStrain = 20
	maxStrain     = 40

	// The limit stays below where it broke for capHold windows, and for twice as
	// many each time that it breaks again within the first steps up from there.
	capHold     = 10
	longestHold = 80
	againWithin = 4
)

// strain tells a side that has too much to do from one that fails now and
// then, and remembers at which limit it broke.
type strain struct {
	score    int
	halvings int
	answered bool // whether a request sent since the last halving has succeeded

	cap  int // 0 when there is none
	hold int // windows until the cap is raised
	held int // how many that was at first
	step int // by how much it is raised next
}

// strained scores an outcome and reports whether the limit must be halved.
func (s *strain) strained(r report) bool {
	if r.halvings != s.halvings {
		return false // sent at a limit that has already been given up
	}
	switch r.outcome {
	case Succeeded:
		s.score = max(s.score-1, 0)
		s.answered = true
	case Failed:
		s.score += failureStrain
	case Refused:
		s.score += refusalStrain
	case Ignored, Abandoned:
	}
	return s.score > maxStrain
}

func (s *strain) halved(from int, last Outcome) {
	switch {
	case s.answered:
		if s.cap == 0 || s.step > againWithin {
			s.held = 0
		}
		s.held = min(max(2*s.held, capHold), longestHold)
		s.cap, s.hold, s.step = max(from*15/16, 1), s.held, 1
	case last == Failed: // with no good answer at all, an outage and not a matter of load
		s.cap = 0
	}
	s.score, s.answered = 0, false
	s.halvings++
}

// relax counts a good window, and raises the cap by 1, 2, 4 and so on.
func (s *strain) relax() {
	switch {
	case s.cap == 0:
	case s.hold > 0:
		s.hold--
	case s.step > 1<<20:
		s.cap = 0
	default:
		s.cap += s.step
		s.step *= 2
	}
}

func (s *strain) capped(limit int) int {
	if s.cap == 0 {
		return limit
	}
	return min(limit, s.cap)
}
