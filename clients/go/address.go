package ripieno

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// An address is one node of the server.
type address struct {
	hostPort string
	secure   bool
}

func (a address) String() string {
	if a.secure {
		return "https://" + a.hostPort
	}
	return "http://" + a.hostPort
}

func parseAddresses(list string) ([]address, error) {
	var addresses []address
	for text := range strings.SplitSeq(list, ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		parsed, err := parseAddress(text)
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, parsed)
	}
	if len(addresses) == 0 {
		return nil, fmt.Errorf("ripieno: %q names no server", list)
	}
	return addresses, nil
}

func parseAddress(text string) (address, error) {
	if strings.Contains(text, "@") {
		// Not quoted, since it may hold a password.
		return address{}, errors.New("ripieno: a server's address takes no user or password; use RIPIENO_KEY")
	}
	wrong := fmt.Errorf("ripieno: server address %q is not host:port, http://host[:port] or https://host[:port]", text)
	isURL := strings.Contains(text, "://")
	if !isURL {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" {
		return address{}, wrong
	}
	defaultPort, known := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	if !known || (!isURL && u.Port() == "") {
		return address{}, wrong
	}
	port := cmp.Or(u.Port(), defaultPort)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return address{}, wrong
	}
	return address{hostPort: net.JoinHostPort(u.Hostname(), port), secure: u.Scheme == "https"}, nil
}
