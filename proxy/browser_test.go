package proxy_test

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/png"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

const sitePage = `<!DOCTYPE html><link rel="stylesheet" href="style.css">
<img src="img/a b.png"><img src="img/drawing.svg"><video src="film.webm" muted></video>
<script>
(async () => {
	while (!document.title) {
		await fetch("BRAKE", {mode: "no-cors"});
		await new Promise(resolve => setTimeout(resolve, 10));
	}
})();
</script><script type="module" src="main.mjs"></script>`

const siteScript = `import {word} from "./lib/word.js";
const video = document.querySelector("video");
const until = event => new Promise((resolve, reject) => { video.addEventListener(event, resolve); video.onerror = () => reject(video.error.message) });
try {
	if (document.readyState != "complete") await new Promise(resolve => addEventListener("load", resolve));
	if (video.readyState < 1) await until("loadedmetadata");
	video.currentTime = 15;
	await until("seeked");
	document.title = [word, ...[...document.images].map(i => i.naturalWidth), getComputedStyle(document.body).marginTop,
		video.videoWidth, video.seekable.end(0), video.currentTime].join(" ");
} catch (error) {
	document.title = error;
}`

func TestSiteWorksInChromium(t *testing.T) {
	testbed.Program(t, "chromium")
	// Video is decoded in real time. Until the page is done, it makes slow
	// requests, which keep the browser's virtual time from running out first.
	brake := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(100 * time.Millisecond) }))
	defer brake.Close()

	w := newWorld(t)
	var picture bytes.Buffer
	if err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 33, 20))); err != nil {
		t.Fatal(err)
	}
	site := w.Dir(entries{
		"index.html": w.text(strings.ReplaceAll(sitePage, "BRAKE", brake.URL)),
		"main.mjs":   w.text(siteScript),
		"style.css":  w.text("body{margin:7px}"),
		"film.webm":  w.File(webm(20), testbed.Layout{Chunk: 16 << 10, Fanout: 4}),
		"lib":        w.Dir(entries{"word.js": w.text(`export const word = "loaded";`)}),
		"img":        w.Shard(entries{"a b.png": w.text(picture.String()), "drawing.svg": w.text(`<svg xmlns="http://www.w3.org/2000/svg" width="44" height="9"/>`)}, 8),
	})
	page, err := testbed.Chromium(w.URL+ipfs(site), testbed.ChromiumOptions{})
	if err != nil || !strings.Contains(page, "<title>loaded 33 44 7px 16 20 15</title>") {
		t.Errorf("got %v and\n%s", err, page)
	}
}

// webm returns a video with an index, and one key frame of 16 by 16 pixels a
// second. In VP8, any run of zeros is a valid picture.
func webm(seconds int) []byte {
	element := func(id string, body ...[]byte) []byte {
		data := slices.Concat(body...)
		return append(binary.BigEndian.AppendUint64([]byte(id), 1<<56|uint64(len(data))), data...)
	}
	number := func(id string, n uint64) []byte { return element(id, binary.BigEndian.AppendUint64(nil, n)) }
	const (
		header, docType, segment, info, timeScale, duration       = "\x1a\x45\xdf\xa3", "\x42\x82", "\x18\x53\x80\x67", "\x15\x49\xa9\x66", "\x2a\xd7\xb1", "\x44\x89"
		tracks, track, trackNumber, trackType, codec              = "\x16\x54\xae\x6b", "\xae", "\xd7", "\x83", "\x86"
		video, width, height, cluster, timestamp, simpleBlock     = "\xe0", "\xb0", "\xba", "\x1f\x43\xb6\x75", "\xe7", "\xa3"
		cues, cuePoint, cueTime, cuePositions, cueTrack, cuePlace = "\x1c\x53\xbb\x6b", "\xbb", "\xb3", "\xb7", "\xf7", "\xf1"
	)
	front := slices.Concat(
		element(info, number(timeScale, 1e6), number(duration, math.Float64bits(float64(seconds*1000)))),
		element(tracks, element(track, number(trackNumber, 1), number(trackType, 1), element(codec, []byte("V_VP8")),
			element(video, number(width, 16), number(height, 16)))))
	cue := func(second, place int) []byte {
		return element(cuePoint, number(cueTime, uint64(second*1000)), element(cuePositions, number(cueTrack, 1), number(cuePlace, uint64(place))))
	}
	frame := slices.Concat([]byte("\x81\x00\x00\x80"+"\x10\x20\x00\x9d\x01\x2a\x10\x00\x10\x00"), make([]byte, 20_000))
	start := len(front) + len(element(cues)) + seconds*len(cue(0, 0))
	var index, clusters []byte
	for second := range seconds {
		index = append(index, cue(second, start+len(clusters))...)
		clusters = append(clusters, element(cluster, number(timestamp, uint64(second*1000)), element(simpleBlock, frame))...)
	}
	return slices.Concat(element(header, element(docType, []byte("webm"))), element(segment, front, element(cues, index), clusters))
}
