// The calculator as a program, with two more tools about its own process.
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { calculator, structured } from './mcp_tools.js';

const server = calculator();
server.registerTool('process', {}, () => structured({ pid: process.pid, environment: process.env }));
server.registerTool('exit', {}, () => process.exit(3));
await server.connect(new StdioServerTransport());
