package dag

// Peek returns up to n of a file's first bytes: those that lie in its first
// blocks, as long as these are at hand. It fetches nothing.
func (r *Reader) Peek(file *Visit, n int) []byte {
	if data := file.Node.Data; len(data) >= n || file.Node.NumLinks() == 0 {
		return data[:min(n, len(data))]
	}
	var start []byte
	blocks := maxPeeked
	var read func(*Visit) bool
	read = func(v *Visit) (whole bool) {
		if v.Node.Kind != File || v.Node.flaw != nil {
			return false
		}
		start = append(start, v.Node.Data[:min(n-len(start), len(v.Node.Data))]...)
		for i := range v.Node.NumLinks() {
			link, _ := v.Node.link(i)
			part := v.child(link, false, 0)
			if blocks--; len(start) == n || blocks < 0 || r.permit(part) != nil || !r.atHand(part) || !read(part) {
				return false
			}
		}
		return true
	}
	read(file)
	return start
}

const maxPeeked = 32 // blocks
