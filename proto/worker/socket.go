package worker

import (
	"context"
	"io"
	"time"

	"github.com/coder/websocket"

	"patchbay/app/dispatch"
	"patchbay/app/fault"
)

const (
	// pingEvery is short enough for proxies, which cut idle connections from about 30 s.
	pingEvery = 15 * time.Second
	// socketPatience is how long the other end has to answer a ping, or to take a message.
	socketPatience = 30 * time.Second
)

// keepAlive pings until the socket closes, and closes it if a ping goes unanswered. An idle socket needs no goroutine for it.
func keepAlive(conn *websocket.Conn, patience time.Duration) (stop func()) {
	alive, stop := context.WithCancel(context.Background())
	var ping func()
	ping = func() {
		ctx, cancel := context.WithTimeout(alive, patience)
		defer cancel()
		if alive.Err() != nil {
			return
		}
		if conn.Ping(ctx) == nil {
			time.AfterFunc(pingEvery, ping)
		} else if alive.Err() == nil {
			_ = conn.CloseNow()
		}
	}
	time.AfterFunc(pingEvery, ping)
	return stop
}

func writeFrame(conn *websocket.Conn, message []byte) error {
	ctx, cancel := context.WithTimeout(context.Background(), socketPatience)
	defer cancel()
	return conn.Write(ctx, websocket.MessageText, message)
}

// readFrame returns a *fault.Error for a message that breaks the protocol. It ends when the socket does.
func readFrame(conn *websocket.Conn) ([]byte, error) {
	kind, frame, err := conn.Reader(context.Background())
	if err != nil {
		return nil, err
	}
	message, err := io.ReadAll(io.LimitReader(frame, dispatch.MaxMessageBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(message) > dispatch.MaxMessageBytes:
		return nil, fault.BadRequest.New("a message may have at most %d bytes", dispatch.MaxMessageBytes)
	case kind != websocket.MessageText:
		return nil, fault.BadRequest.New("a message must be text")
	}
	return message, nil
}
