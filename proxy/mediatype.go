package proxy

import (
	"mime"
	"path"
	"strings"

	"github.com/gabriel-vasile/mimetype"
)

// A file's type is guessed from so many bytes, in at most so many blocks.
const (
	sniffLength      = 3072
	maxSniffedBlocks = 16
)

// webTypes are the types that browsers depend on. They come before the
// system's table, which a container may not have.
var webTypes = map[string]string{
	".html": "text/html", ".htm": "text/html", ".xhtml": "application/xhtml+xml",
	".css": "text/css; charset=utf-8",
	".js":  "text/javascript; charset=utf-8", ".mjs": "text/javascript; charset=utf-8", ".cjs": "text/javascript; charset=utf-8",
	".json": "application/json", ".map": "application/json", ".webmanifest": "application/manifest+json",
	".wasm": "application/wasm", ".pdf": "application/pdf",
	".txt": "text/plain; charset=utf-8", ".md": "text/markdown; charset=utf-8", ".csv": "text/csv; charset=utf-8",
	".vtt": "text/vtt; charset=utf-8", ".xml": "text/xml; charset=utf-8",
	".svg": "image/svg+xml", ".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif",
	".webp": "image/webp", ".avif": "image/avif", ".ico": "image/vnd.microsoft.icon",
	".mp4": "video/mp4", ".m4v": "video/mp4", ".webm": "video/webm", ".ogv": "video/ogg", ".mov": "video/quicktime",
	".m3u8": "application/vnd.apple.mpegurl", ".mpd": "application/dash+xml",
	".mp3": "audio/mpeg", ".m4a": "audio/mp4", ".ogg": "audio/ogg", ".opus": "audio/ogg", ".flac": "audio/flac",
	".woff": "font/woff", ".woff2": "font/woff2", ".ttf": "font/ttf", ".otf": "font/otf",
	".gltf": "model/gltf+json", ".glb": "model/gltf-binary",
}

// typeByName returns the media type that a file name implies, if any.
func typeByName(name string) string {
	extension := strings.ToLower(path.Ext(name))
	if known, ok := webTypes[extension]; ok || extension == "" {
		return known
	}
	return mime.TypeByExtension(extension)
}

// sniff guesses a media type from the first bytes of a file.
func sniff(start []byte) string {
	guess := mimetype.Detect(start[:min(len(start), sniffLength)]).String()
	if strings.HasPrefix(guess, "text/html") {
		return "text/html" // a page declares its own character set
	}
	return guess
}
