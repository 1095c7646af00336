package proxy

// typesByExtension is the only table that is consulted, so that a name gives the
// same type on every machine. Go's own takes in that of the system.
var typesByExtension = map[string]string{
	// Pages and what they load. HTML and XML declare their own character set.
	"html": "text/html", "htm": "text/html", "shtml": "text/html",
	"xhtml": "application/xhtml+xml", "xht": "application/xhtml+xml", "css": "text/css" + inUTF8,
	"js": "text/javascript" + inUTF8, "mjs": "text/javascript" + inUTF8, "cjs": "text/javascript" + inUTF8,
	"wasm": "application/wasm", "json": "application/json", "map": "application/json", "jsonld": "application/ld+json",
	"geojson": "application/geo+json", "ndjson": "application/x-ndjson", "jsonl": "application/x-ndjson",
	"webmanifest": "application/manifest+json", "xml": "text/xml",
	"xsl": "application/xslt+xml", "xslt": "application/xslt+xml", "rss": "application/rss+xml",
	"atom": "application/atom+xml", "rdf": "application/rdf+xml", "gpx": "application/gpx+xml",
	"kml": "application/vnd.google-earth.kml+xml", "woff": "font/woff", "woff2": "font/woff2", "ttf": "font/ttf",
	"otf": "font/otf", "ttc": "font/collection", "eot": "application/vnd.ms-fontobject",

	// Text
	"txt": "text/plain" + inUTF8, "text": "text/plain" + inUTF8, "srt": "text/plain" + inUTF8,
	"md": "text/markdown" + inUTF8, "markdown": "text/markdown" + inUTF8, "csv": "text/csv" + inUTF8,
	"tsv": "text/tab-separated-values" + inUTF8, "vtt": "text/vtt" + inUTF8, "ics": "text/calendar" + inUTF8,
	"vcf": "text/vcard" + inUTF8, "ttl": "text/turtle" + inUTF8,

	// Images and models
	"svg": "image/svg+xml", "png": "image/png", "apng": "image/apng",
	"jpg": "image/jpeg", "jpeg": "image/jpeg", "jpe": "image/jpeg", "jfif": "image/jpeg", "gif": "image/gif",
	"webp": "image/webp", "avif": "image/avif", "jxl": "image/jxl", "jp2": "image/jp2", "heic": "image/heic",
	"heif": "image/heif", "bmp": "image/bmp", "tif": "image/tiff", "tiff": "image/tiff", "ico": "image/vnd.microsoft.icon",
	"ktx2": "image/ktx2", "gltf": "model/gltf+json", "glb": "model/gltf-binary", "usdz": "model/vnd.usdz+zip",
	"stl": "model/stl",

	// Audio
	"mp3": "audio/mpeg", "m4a": "audio/mp4", "m4b": "audio/mp4", "aac": "audio/aac",
	"ogg": "audio/ogg", "oga": "audio/ogg", "opus": "audio/ogg", "flac": "audio/flac", "wav": "audio/wav",
	"weba": "audio/webm", "mka": "audio/x-matroska", "aif": "audio/aiff", "aiff": "audio/aiff",
	"mid": "audio/midi", "midi": "audio/midi", "m3u": "audio/mpegurl",

	// Video, and the playlists and segments of streams
	"mp4": "video/mp4", "m4v": "video/mp4", "webm": "video/webm", "ogv": "video/ogg", "mov": "video/quicktime",
	"mkv": "video/x-matroska", "avi": "video/x-msvideo", "mpg": "video/mpeg", "mpeg": "video/mpeg", "3gp": "video/3gpp",
	"flv": "video/x-flv", "wmv": "video/x-ms-wmv", "m3u8": "application/vnd.apple.mpegurl", "mpd": "application/dash+xml",
	"ts": "video/mp2t", "m2ts": "video/mp2t", "m4s": "video/iso.segment",

	// Documents
	"pdf": "application/pdf", "epub": "application/epub+zip", "rtf": "application/rtf", "doc": "application/msword",
	"xls": "application/vnd.ms-excel", "ppt": "application/vnd.ms-powerpoint",
	"docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
	"xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
	"pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
	"odt":  "application/vnd.oasis.opendocument.text", "ods": "application/vnd.oasis.opendocument.spreadsheet",
	"odp": "application/vnd.oasis.opendocument.presentation",

	// Archives and data
	"zip": "application/zip", "gz": "application/gzip", "tgz": "application/gzip", "bz2": "application/x-bzip2",
	"xz": "application/x-xz", "zst": "application/zstd", "7z": "application/x-7z-compressed", "rar": "application/vnd.rar",
	"tar": "application/x-tar", "jar": "application/java-archive", "apk": "application/vnd.android.package-archive",
	"iso": "application/x-iso9660-image", "torrent": "application/x-bittorrent", "cbor": "application/cbor",
	"car": "application/vnd.ipld.car", "bin": "application/octet-stream",
}
