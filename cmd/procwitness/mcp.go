package main

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/keys"
	"github.com/procwitness/procwitness/internal/mcp"
)

func mcpCommand(g *globals) *cobra.Command {
	var config mcp.Config
	var remote remoteFlags
	var keyPath, contractPath string
	var leakBudget int
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve incident agents over the Model Context Protocol, on standard input and output",
		Long: `Mcp gives an agent the tools to go from triage to a closed incident. It collects by itself, or asks the
daemon at --remote. No tool runs a command, or reads a file outside --bundle-dir. Every answer stays under
16 KiB, and text from a target is marked as untrusted data.`,
		Example: "  procwitness mcp --remote /run/procwitness/api.sock\n  procwitness mcp --bundle-dir ./evidence",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			switch {
			case remote.wanted() && cmd.Flags().Changed("leak-budget"):
				return usageError(errors.New("with --remote, the daemon's configuration decides --leak-budget"))
			case leakBudget < 1:
				return usageError(errors.New("--leak-budget must be at least 1"))
			case contractPath == stdio || contractPath != "" && config.Dir == "":
				return usageError(errors.New("--contract needs a file, and applies to the files of --bundle-dir"))
			}
			if contractPath != "" {
				if config.Demands.Contract, err = loadContract(contractPath); err != nil {
					return err
				}
			}
			if config.Key, err = loadSigningKey(keyPath); err != nil {
				return err
			}
			if config.Dir != "" {
				config.Dir = absolute(config.Dir)
				if err := mcp.MakeDir(config.Dir); err != nil {
					return fmt.Errorf("--bundle-dir: %w", err)
				}
			}
			if remote.wanted() {
				if config.Remote, err = remote.client(cmd); err != nil {
					return err
				}
				defer config.Remote.Close()
				if remote.trust != "" {
					if config.Demands.Trust, err = keys.LoadPublic(remote.trust); err != nil {
						return err
					}
					if config.Key != nil { // what an earlier server with this key added to an incident
						config.Demands.Trust = append(config.Demands.Trust, ed25519.PublicKey(config.Key[ed25519.SeedSize:]))
					}
				}
			} else {
				local, err := collector.New(collector.Config{RuntimeDir: g.runtimeDir, LeakBudget: leakBudget})
				if err != nil {
					return err
				}
				defer local.Close()
				config.Collector = local
			}
			server, err := mcp.New(cmd.Context(), config)
			if err != nil {
				return err
			}
			if isTerminal(os.Stdin) {
				warn(cmd, "waiting for an MCP client on standard input; end with Ctrl-D")
			}
			if err := server.Run(cmd.Context(), &sdk.StdioTransport{}); err != nil && cmd.Context().Err() == nil {
				return err
			}
			return nil
		},
	}
	remote.register(cmd)
	contractFlag(cmd, &contractPath)
	authorityFlags(cmd, &config.Authorities)
	flags := cmd.Flags()
	flags.Var(pathValue{&config.Dir}, "bundle-dir", "save bundles in this `directory`, and let tools name the files in it")
	flags.Var(pathValue{&keyPath}, "sign", "sign what this server seals with the private key in this `file`")
	flags.IntVar(&leakBudget, "leak-budget", collector.DefaultLeakBudget, "how many `helpers` may exist on the host at once, counting those that have leaked")
	flags.BoolVar(&config.AllowPtrace, "allow-ptrace", false, "let the collect tool use ptrace, which briefly stops threads")
	return cmd
}
