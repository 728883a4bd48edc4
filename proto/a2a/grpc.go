package a2a

import (
	"cmp"
	"context"
	"net/netip"

	"github.com/a2aproject/a2a-go/v2/a2a"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"patchbay/proto/route"
)

// GRPC returns a server of the gRPC binding. Cards that it gives out have this base URL. Admit may refuse a source.
func (s *Server) GRPC(baseURL string, admit func(source string) error) *grpc.Server {
	begin := func(ctx context.Context) context.Context {
		sent := func(name string) string { return cmp.Or(metadata.ValueFromIncomingContext(ctx, name)...) }
		var client netip.AddrPort
		if from, ok := peer.FromContext(ctx); ok {
			client, _ = netip.ParseAddrPort(from.Addr.String())
		}
		source := route.SourceOf(client.Addr().Unmap())
		x := &exchange{Server: s, adapter: adapter{dialect: protobuf}, site: site{baseURL, true}}
		if x.refusal = admit(source); x.refusal == nil {
			x.caller, x.refusal = s.Authenticate(ctx, route.BearerOf(sent("authorization")), source)
		}
		x.refusal = cmp.Or(x.refusal, checkVersion(shortVersion(sent(a2a.SvcParamVersion))))
		return x.into(ctx)
	}
	server := grpc.NewServer(
		grpc.MaxRecvMsgSize(route.MaxBodyBytes),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: route.KeepAlive}),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			return handle(begin(ctx), request)
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return handle(service, withContext{stream, begin(stream.Context())})
		}))
	a2agrpc.NewHandler(s).RegisterWith(server)
	return server
}

type withContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (w withContext) Context() context.Context { return w.ctx }
