package main

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// A server is a running contestant.
type server struct {
	*testbed.Process
	admin string // URL, of the gateway only
}

func (s *scene) adopt(process *testbed.Process, err error) *server {
	check(err)
	server := &server{Process: process}
	s.servers = append(s.servers, server)
	if s.who.program == "rainbow" {
		s.later(server.Kill) // it would wait for requests that nobody wants
	} else {
		s.later(server.Close)
	}
	return server
}

// cpu returns the seconds that the server and its workers have used.
func (v *server) cpu() (seconds float64) {
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && (stat.PID == v.PID() || stat.PPID == v.PID()) {
			seconds += stat.CPUTime()
		}
	}
	return seconds
}

// peakMiB returns the most memory that the server has had resident.
func (v *server) peakMiB() float64 {
	process, err := procfs.NewProc(v.PID())
	if err != nil {
		return math.NaN()
	}
	status, err := process.NewStatus()
	check(err)
	return float64(status.VmHWM) / mib
}

func (s *scene) adminPage(v *server, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, v.admin+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", path, response.Status)
	}
	return io.ReadAll(response.Body)
}

func (s *scene) awaitReady(v *server) {
	for tries := 0; ; tries++ {
		_, err := s.adminPage(v, "/readyz")
		if err == nil || tries == 500 || !s.sleep(10*time.Millisecond) {
			check(err)
			return
		}
	}
}

// adminNumber returns the number after the first match of a pattern, or NaN.
func (s *scene) adminNumber(v *server, path, pattern string) float64 {
	page, _ := s.adminPage(v, path)
	if match := regexp.MustCompile(`(?m)^` + pattern + ` (\S+)$`).FindSubmatch(page); match != nil {
		if value, err := strconv.ParseFloat(string(match[1]), 64); err == nil {
			return value
		}
	}
	return math.NaN()
}

// metric returns the first series of a metric.
func (s *scene) metric(v *server, name string) float64 {
	return s.adminNumber(v, "/metrics", name+`(?:\{.*\})?`)
}

// watchLimit reads the gateway's limit five times a second while work runs.
func (s *scene) watchLimit(v *server, work func()) []point {
	done, limits := make(chan struct{}), make(chan []point, 1)
	s.tasks.Go(func() {
		var points []point
		defer func() { limits <- points }()
		for start := time.Now(); v.admin != "" && s.sleep(200*time.Millisecond); {
			select {
			case <-done:
				return
			default:
				points = append(points, point{time.Since(start).Seconds(), s.metric(v, "gateway_upstream_limit")})
			}
		}
	})
	work()
	close(done)
	return <-limits
}

// saveProfiles takes one short profile after another, since one of a length
// chosen in advance is lost if the gateway ends first. pprof merges them:
//
//	go tool pprof -top folder/links-*
func (s *scene) saveProfiles(v *server) {
	if s.options.profile == "" || s.who.name != ownName {
		return
	}
	check(os.MkdirAll(s.options.profile, 0o755))
	s.tasks.Go(func() {
		for {
			profile, err := s.adminPage(v, "/debug/pprof/profile?seconds=1")
			if err != nil {
				return
			}
			name := fmt.Sprintf("%s-%s-%d.pprof", strings.ReplaceAll(s.row, "/", "-"), time.Now().Format("150405"), v.PID())
			if err := os.WriteFile(filepath.Join(s.options.profile, name), profile, 0o644); err != nil {
				fmt.Fprintln(os.Stderr, "bench:", err)
				return
			}
		}
	})
}
