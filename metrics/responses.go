package metrics

import (
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const statusLimit = 600 // statuses from here on are counted as 0

var (
	formats = [...]string{"file", "listing", "raw", "car", "tar", "json", "cbor", "dag-json", "dag-cbor", "ipns-record", other}

	// alertStatuses have a series for every format from the start. Other
	// statuses get theirs when they are first sent.
	alertStatuses = []int{200, 404, 500, 502, 503, 504}

	responsesDesc = prometheus.NewDesc("gateway_responses_total",
		"Responses to clients.", []string{"status", "format"}, nil)
	responseBytesDesc = prometheus.NewDesc("gateway_response_bytes_total",
		"Body bytes sent to clients.", []string{"format"}, nil)
)

// responses counts in plain arrays, because it is on the path of every cached
// answer, where a label look-up would show in the profile.
type responses struct {
	counts    [len(formats)][statusLimit]atomic.Uint64
	bytes     [len(formats)]atomic.Uint64
	firstByte prometheus.Histogram
}

func newResponses() *responses {
	return &responses{firstByte: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "gateway_first_byte_seconds",
		Help:    "Time from a request to the first byte of its response, for statuses below 400.",
		Buckets: secondsBuckets,
	})}
}

// Response records a finished response. It takes no lock and allocates nothing.
// The formats are file, listing, raw, car, tar, json, cbor, dag-json, dag-cbor,
// ipns-record and other.
func (m *Metrics) Response(status int, format string, firstByte time.Duration, bytes int64) {
	if status < 0 || status >= statusLimit {
		status = 0
	}
	r, f := m.responses, indexOrLast(formats[:len(formats)-1], format)
	r.counts[f][status].Add(1)
	r.bytes[f].Add(uint64(max(bytes, 0)))
	if status < 400 { // a flood of quick refusals must not flatter the latency
		r.firstByte.Observe(firstByte.Seconds())
	}
}

// totals adds up all formats.
func (r *responses) totals() (byStatus map[int]uint64, bytes uint64) {
	byStatus = map[int]uint64{}
	for f := range formats {
		bytes += r.bytes[f].Load()
		for status := range statusLimit {
			if n := r.counts[f][status].Load(); n > 0 {
				byStatus[status] += n
			}
		}
	}
	return byStatus, bytes
}

func (r *responses) Describe(ch chan<- *prometheus.Desc) {
	ch <- responsesDesc
	ch <- responseBytesDesc
	r.firstByte.Describe(ch)
}

func (r *responses) Collect(ch chan<- prometheus.Metric) {
	for f, format := range formats {
		ch <- prometheus.MustNewConstMetric(responseBytesDesc, prometheus.CounterValue, float64(r.bytes[f].Load()), format)
		for status := range statusLimit {
			if n := r.counts[f][status].Load(); n > 0 || slices.Contains(alertStatuses, status) {
				ch <- prometheus.MustNewConstMetric(responsesDesc, prometheus.CounterValue, float64(n), strconv.Itoa(status), format)
			}
		}
	}
	r.firstByte.Collect(ch)
}
