package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"

	"patchbay/app/dispatch"
	"patchbay/app/pki"
	"patchbay/proto/rest"
	"patchbay/proto/server"
	"patchbay/store"
)

func (c *console) runtimeNode() *cobra.Command {
	return group("runtime-node", "Manage the machines that run workers, and their certificates", c.issueNode(), c.inspectNode(),
		c.remoteCommand("list", "List the nodes", cobra.NoArgs, listNodes),
		c.nodeCommand("drain ID", "Give a node no more runs", 1), c.nodeCommand("activate ID", "End a node's drain", 1),
		c.nodeCommand("revoke ID REASON", "Shut a node out for good", 2))
}

func listNodes(ctx context.Context, r *remote, _ []string) error {
	nodes, err := listAll[rest.Node](ctx, r, rest.NodesPath, url.Values{})
	if err != nil {
		return err
	}
	return showTable(&r.output, nodes, "ID\tVERSION\tSTATUS\tWORKERS\tRUNNING\tLAST SEEN", func(n rest.Node) []any {
		return []any{n.NodeID, n.NodeVersion, n.Status, n.Sessions, n.Inflight, when(&n.LastSeenAt)}
	})
}

// nodeCommand returns a command that posts to the path of its own name.
func (c *console) nodeCommand(usage, short string, arguments int) *cobra.Command {
	var command *cobra.Command
	command = c.remoteCommand(usage, short, cobra.ExactArgs(arguments), func(ctx context.Context, r *remote, args []string) error {
		var node rest.Node
		path := rest.NodesPath + "/" + url.PathEscape(args[0]) + "/" + command.Name()
		if err := r.call(ctx, http.MethodPost, path, map[string]string{"reason": args[len(args)-1]}, &node); err != nil {
			return err
		}
		return r.report(node, "%s is %s", node.NodeID, node.Status)
	})
	return command
}

// certificateFacts is what issue and inspect print.
type certificateFacts struct {
	NodeID         store.ID   `json:"node_id"`
	Serial         string     `json:"certificate_serial"`
	SHA256         string     `json:"certificate_sha256"`
	KeyThumbprint  string     `json:"public_key_thumbprint_sha256"`
	NotBefore      store.Time `json:"not_before"`
	NotAfter       store.Time `json:"not_after"`
	CurrentlyValid bool       `json:"currently_valid"`
	// These are left out unless the key, or the authority, was given.
	KeyMatches *bool `json:"private_key_matches,omitzero"`
	Trusted    *bool `json:"issued_by_ca,omitzero"`
}

type nodeFiles struct{ cert, key, caCert string }

// inspect prints the facts, and fails if the files would not get a worker in.
func (c *console) inspect(files nodeFiles) error {
	text, err := os.ReadFile(files.cert)
	if err != nil {
		return err
	}
	certificate, err := pki.ParseCertificate(text)
	if err != nil {
		return fmt.Errorf("%s: %w", files.cert, err)
	}
	now, digest := time.Now(), sha256.Sum256(certificate.Raw)
	facts := certificateFacts{
		NodeID: pki.NodeOf(certificate), Serial: certificate.SerialNumber.Text(16), SHA256: hex.EncodeToString(digest[:]),
		KeyThumbprint: hex.EncodeToString(pki.Thumbprint(certificate.RawSubjectPublicKeyInfo)),
		NotBefore:     store.At(certificate.NotBefore), NotAfter: store.At(certificate.NotAfter),
		CurrentlyValid: now.After(certificate.NotBefore) && now.Before(certificate.NotAfter),
	}
	var timeErr, keyErr, trustErr error
	if !facts.CurrentlyValid {
		timeErr = errors.New("the certificate is not valid at this time")
	}
	if files.key != "" {
		_, keyErr = tls.LoadX509KeyPair(files.cert, files.key)
		facts.KeyMatches = new(keyErr == nil)
	}
	if files.caCert != "" {
		trustErr = verify(certificate, files.caCert)
		facts.Trusted = new(trustErr == nil)
	}
	return cmp.Or((&output{console: c, json: true}).report(facts, ""), timeErr, keyErr, trustErr)
}

func verify(certificate *x509.Certificate, authorityFile string) error {
	roots, err := pki.LoadPool(authorityFile)
	if err != nil {
		return err
	}
	_, err = certificate.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err
}

func (c *console) inspectNode() *cobra.Command {
	var files nodeFiles
	command := &cobra.Command{
		Use: "inspect", Short: "Describe a node's certificate as JSON; exit 1 if it would be refused", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return c.inspect(files) },
	}
	command.Flags().StringVar(&files.cert, "cert", "", "the certificate")
	command.Flags().StringVar(&files.key, "key", "", "also check that this is its key")
	command.Flags().StringVar(&files.caCert, "ca-cert", "", "also check that this authority issued it")
	command.MarkFlagsOneRequired("cert")
	return command
}

type issueFlags struct {
	nodeFiles
	caKey, nodeID, config string
	enrolment             dispatch.Enrolment
	lifetime              time.Duration
}

func (c *console) issueNode() *cobra.Command {
	f := issueFlags{enrolment: dispatch.NewEnrolment(store.NewID(), "", "", 0)}
	command := c.remoteCommand("issue", "Make a key and certificate for a node, and register it", cobra.NoArgs, f.issue)
	flags := command.Flags()
	flags.StringVar(&f.caCert, "ca-cert", "", "the certificate of the authority in mtls.client_ca_file")
	flags.StringVar(&f.caKey, "ca-key", "", "that authority's key")
	flags.StringVar(&f.enrolment.DisplayName, "display-name", "", "the node's name")
	flags.StringVar(&f.cert, "cert-out", "", "the new file for its certificate")
	flags.StringVar(&f.key, "key-out", "", "the new file for its key")
	flags.StringVar(&f.nodeID, "node-id", "", "its UUID (default: a new one)")
	flags.StringVar(&f.enrolment.NodeVersion, "node-version", "unknown", "its version, until it says")
	flags.IntVar(&f.enrolment.Capacity, "capacity", 1, "its capacity, until it says")
	flags.DurationVar(&f.lifetime, "valid-for", 365*24*time.Hour, "how long the certificate lasts")
	flags.StringVar(&f.config, "config", "", "the server's config file, if it is stopped")
	for _, required := range []string{"ca-cert", "ca-key", "display-name", "cert-out", "key-out"} {
		command.MarkFlagsOneRequired(required)
	}
	return command
}

func (f *issueFlags) issue(ctx context.Context, r *remote, _ []string) (err error) {
	if f.nodeID != "" && f.enrolment.NodeID.UnmarshalText([]byte(f.nodeID)) != nil || f.lifetime <= 0 {
		return misuse("--node-id must be a UUID, and --valid-for above 0")
	}
	authority, certErr := os.ReadFile(f.caCert)
	authorityKey, keyErr := os.ReadFile(f.caKey)
	issuer, err := pki.ParseIssuer(authority, authorityKey)
	if err = cmp.Or(certErr, keyErr, err); err != nil {
		return fmt.Errorf("the authority: %w", err)
	}
	key, keyPEM, err := pki.NewKey()
	if err != nil {
		return err
	}
	certificate, err := issuer.IssueNode(f.enrolment.NodeID, key.Public(), time.Now(), f.lifetime)
	if err != nil {
		return err
	}
	for _, file := range []struct {
		path string
		text []byte
	}{{f.key, keyPEM}, {f.cert, pki.PEM(certificate.Raw)}} {
		if err = createPrivately(file.path, file.text); err != nil {
			return err
		}
		defer func() {
			if err != nil { // leave nothing that looks usable
				_ = os.Remove(file.path)
			}
		}()
	}
	if err = f.register(ctx, r, pki.Thumbprint(certificate.RawSubjectPublicKeyInfo)); err != nil {
		return err
	}
	return r.inspect(f.nodeFiles)
}

func createPrivately(path string, text []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

// register goes through the server if one is running, and to its database if not.
func (f *issueFlags) register(ctx context.Context, r *remote, thumbprint []byte) error {
	loaded, err := r.load(settings{file: f.config, dataDir: r.dataDir})
	if err != nil {
		return err
	}
	r.dataDir = loaded.DataDir
	err = r.call(ctx, http.MethodPost, rest.NodesPath, rest.NewNode{Enrolment: f.enrolment, KeyThumbprint: hex.EncodeToString(thumbprint)}, nil)
	if _, stopped := errors.AsType[noServer](err); stopped {
		return server.RegisterNode(ctx, loaded, f.enrolment, thumbprint)
	}
	return err
}
